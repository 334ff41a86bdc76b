"""Fuzz the parsers that are written in Python: spoil a good input at random, and expect a result or a clear error.

With --exhaustive, each gets fifty times as many inputs. scripts/fuzz is for the C code.
"""

import contextlib
import json
import random
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers as hf
from support.helpers import build, documents_of, store_of, write
from support.split_patterns import KIMI, assert_same_words, showing_words, then_bytes

import shardstore as ss
from shardstore.inputs.find.cards import read_configs
from shardstore.inputs.formats import large_pages
from shardstore.inputs.raw import UnreadableError
from shardstore.tokenizer.compiled import load_compiled, save_compiled
from shardstore.tokenizer.engines.recipe import UnsupportedError
from shardstore.tokenizer.structure import PATTERNS

pytestmark = pytest.mark.filterwarnings("ignore::shardstore.ShardstoreWarning")

ODD_VALUES = [None, True, -1, 0, 1, 3, 2**70, 0.5, "", "x", "{", "[1]", [], [[]], [None], {}, {"a": 1}]


@pytest.fixture
def draws(exhaustive):
    """A function that yields a seeded generator for each of so many inputs."""
    return lambda count: map(random.Random, range(count * (50 if exhaustive else 1)))


def spoiled(draw, good, fragments):
    """Overwrite, insert, remove or repeat a few stretches of a text or of bytes."""
    for _ in range(draw.randint(1, 3)):
        start, fragment = draw.randrange(len(good) + 1), draw.choice(fragments)
        stop = start + draw.randint(0, 6)
        new, end = draw.choice(
            [(fragment, start + len(fragment)), (fragment, start), (good[:0], stop), (good[start:stop], start)]
        )
        good = good[:start] + new + good[end:]
    return good


def spoiled_json(draw, value):
    """Replace or remove one part of a JSON value, at any depth."""
    if not isinstance(value, list | dict) or not value or draw.random() < 0.1:
        return draw.choice(ODD_VALUES)
    value = value.copy()
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if draw.random() < 0.1:
        del value[key]
    else:
        value[key] = spoiled_json(draw, value[key])
    return value


def test_split_patterns(draws):
    fragments = [
        *r"()[]{}|?*+^$.\-,&#",
        "(?:",
        "(?i:",
        "(?=",
        "(?<!",
        "(?>",
        "{2}",
        "{,2}",
        r"\b",
        r"\p{L}",
        r"\x",
        "é",
        " ",
    ]
    texts = ["It's 12345 o'CLOCK,  naïve\r\n\n  日本語!? x", "a{2}[b]-(c) $.\t", "ſ'S é́ 1,000 "]
    compared = 0
    for draw in draws(300):
        pattern = spoiled(draw, draw.choice([*PATTERNS.values(), KIMI]), fragments)
        try:
            splitter = hf.pre_tokenizers.Split(hf.Regex(pattern), "isolated")
        except Exception:
            continue  # The reference refuses it, so no tokenizer can have it.
        with contextlib.suppress(UnsupportedError):
            assert_same_words(showing_words(then_bytes(splitter), texts), texts, note=pattern)
            compared += 1
    assert compared > 50


def test_parquet_pages(draws, tmp_path, monkeypatch):
    monkeypatch.setattr(large_pages, "LARGE_PAGE", -1)
    path, table = tmp_path / "a.parquet", pa.table({"text": ["one", "two two", "one", "three"] * 5})
    for draw in draws(200):
        options = {"use_dictionary": draw.random() < 0.5, "data_page_version": draw.choice(["1.0", "2.0"])}
        pq.write_table(table, path, compression=draw.choice(["none", "snappy", "zstd"]), **options)
        data = bytearray(path.read_bytes())
        for _ in range(draw.randint(1, 3)):
            data[4 + draw.randrange(pq.read_metadata(path).row_group(0).column(0).total_compressed_size)] = (
                draw.randrange(256)
            )
        path.write_bytes(data)
        with contextlib.suppress(ss.InputError):
            assert len(documents_of(path)) <= len(table)


def test_dataset_cards(draws):
    card = b"---\nconfigs:\n- config_name: en\n  default: true\n  data_dir: a\n"
    card += b"  data_files:\n  - split: train\n    path: [en/*, '**/x[0-9].json']\n---\n"
    fragments = [bytes([byte]) for byte in b"[]{}*&!:-'\"\n |>#%\\\xff\0"] + [b"[z-a]", b"null", b"1", b"!!binary "]
    for draw in draws(1000):
        with contextlib.suppress(UnreadableError):
            for config in read_configs("README.md", spoiled(draw, card, fragments)):
                assert config.has("a/en/0.json") in (True, False)


def test_compiled_tokenizers(draws, tmp_path):
    save_compiled(tmp_path / "good", {"name": "a", "table": np.arange(9)})
    good = (tmp_path / "good").read_bytes()
    for draw in draws(200):
        data = spoiled(draw, good, [b"\0", b"\xff", b"9"])
        assert data == good or load_compiled(write(tmp_path / "bad", data)) is None


def test_the_starts_of_other_tools_files(draws, tmp_path):
    starts = [
        b"PAR1",
        b'[{"a": 1',
        b"\x01\0\0\0\x0c\0\0\0\x10\0\0\0",
        b"\x93NUMPY\x01\0",
        b"MMIDIDX\0\0",
        b"\x88\xd8\x34\x01",
    ]
    for draw in draws(200):
        path = write(tmp_path / "ids.bin", spoiled(draw, draw.choice(starts) + bytes(4), [b"\0", b"\xff", b"\x0c"]))
        with contextlib.suppress(ss.StoreError):
            assert ss.open(path, dtype="uint16").num_tokens * 2 <= path.stat().st_size


def test_loader_states(draws, tmp_path):
    def loader():
        view = ss.Packed(ss.open(tmp_path), 8)
        mixture = ss.Mixture({"a": view, "b": view}, {0: [1, 1], 3: [2, 1]})
        return ss.Loader(mixture, 2, epochs=None, numpy=True, appended="now", background=False)

    store_of(tmp_path, ["some text"] * 9)
    first = loader()
    next(first.steps(4))
    store_of(tmp_path, ["more text"] * 3, append=True)
    second = loader()
    second.load_state_dict(first.state_dict())
    good = json.loads(json.dumps(second.state_dict()))
    for draw in draws(500):
        resumed = loader()
        with contextlib.suppress(ss.StateError):
            resumed.load_state_dict(spoiled_json(draw, good))
            assert len(list(islice(resumed, 2))) == 2


CALL = {"function": {"name": "add", "arguments": '{"a": 1}'}}
AGENT_TURNS = [
    {"role": "system", "content": "Help.", "functions": '[{"name": "add", "input_schema": {"type": "object"}}]'},
    {"role": "user", "content": [{"type": "text", "text": "Add."}]},
    {"role": "assistant", "content": None, "function_calls": "add(a=1, b=[2, 'x'])", "loss": 0},
    {"role": "environment", "content": "3"},
    {"role": "assistant", "content": "Again.", "tool_calls": [CALL], "loss_mask": 1},
]
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ m.tool_calls | default('') }}{{ eos_token }}{% endfor %}"
)
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"


@pytest.mark.parametrize("kind", ["ids", "chat"])
def test_records(draws, tmp_path, kind):
    row, options = (
        {"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "attention_mask": [1, 1, 1]},
        {"ids_field": "input_ids"},
    )
    if kind == "chat":
        row = {"messages": AGENT_TURNS}
        options = {"messages_field": "messages", "chat_template": write(tmp_path / "chat.jinja", TEMPLATE)}
    for draw in draws(4):
        rows = [row, *(spoiled_json(draw, row) for _ in range(200))]
        path = write(tmp_path / "in.jsonl", "".join(json.dumps(one) + "\n" for one in rows))
        summary = build(path, tmp_path / "out", on_error="skip", overwrite=True, **options)
        assert summary.documents > 0 and summary.documents + sum(summary.counts.values()) >= len(rows)
