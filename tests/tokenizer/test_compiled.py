"""A tokenizer's compiled file saves time, and whatever state it is in, the ids stay the same."""

import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers as hf
from support import vocabularies as made
from support.awkward_texts import FRAGMENTS
from support.families import MAKERS
from support.helpers import build, contents, real_texts, write

import shardstore as ss
from shardstore import native
from shardstore.texts import Texts
from shardstore.tokenizer import compiled
from shardstore.tokenizer.engines import audit
from shardstore.tokenizer.engines import native as engines
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds import huggingface

TEXTS = real_texts(60)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, which keeps even the smallest vocabulary."""
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiled, "SMALLEST_VOCABULARY", 0)
    return tmp_path / "cache/compiled"


@pytest.fixture(scope="module")
def theirs():
    return made.byte_level("</s>")


def is_loaded_whole(tokenizer):
    return bool(vars(tokenizer).get("_references") or {"encoding", "_model", "vocab"} & vars(tokenizer).keys())


def facts_of(tokenizer):
    names = ["fingerprint", "vocab_size", "special_tokens", "special_ids", "adds_bos"]
    return [getattr(tokenizer, name) for name in names] + [tokenizer.token_bytes.tolist(), tokenizer.files()]


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("name", ["gpt2", "qwen", "mistral", "gemma", "t5", "own unigram", "falcon", "tiktoken o200k"])
def test_the_second_load_needs_only_the_compiled_file(name):
    source = MAKERS[name]()
    first = ss.load_tokenizer(source)
    Engine(first)
    second = ss.load_tokenizer(source)
    assert facts_of(second) == facts_of(first)
    draw = random.Random(0)
    texts = TEXTS + [" ".join(draw.choices(FRAGMENTS, k=5)) for _ in range(200)]
    result = Engine(second).encode_natively(Texts.of(texts))
    proven = [text for number, text in enumerate(texts) if number not in result.unproven]
    assert result.ids.tolist() == first.encode_flat(proven)[0].tolist()
    np.testing.assert_equal(second.encode_reduced(TEXTS, False), first.encode_flat(TEXTS))
    assert Engine(second).encode(["", ""])[1].tolist() == [0, 0]
    assert not is_loaded_whole(second)
    for later in (second, pickle.loads(pickle.dumps(second))):
        assert later.all_pieces() == first.all_pieces()
        np.testing.assert_equal(Engine(later, parse=True).encode(texts), first.encode_flat(texts, True))


def test_a_build_from_the_file_has_the_same_bytes_and_never_loads_the_vocabulary(tmp_path, theirs, monkeypatch):
    source = write(tmp_path / "in.jsonl", TEXTS)
    build(source, tmp_path / "first", theirs)
    monkeypatch.setattr(huggingface, "load", lambda *_: pytest.fail("It loaded the whole file."))
    build(source, tmp_path / "second", theirs)
    assert contents(tmp_path / "second", ["build.json"]) == contents(tmp_path / "first", ["build.json"])


def flipped(data, share):
    at = int(share * (len(data) - 1))
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {f"flipped at {share}": lambda data, share=share: flipped(data, share) for share in (0, 0.0001, 0.5, 1)}
DAMAGE |= {"empty": lambda _: b"", "half": lambda data: data[: len(data) // 2], "zeros": lambda data: bytes(len(data))}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(folder, theirs, damage):
    expected = Engine(ss.load_tokenizer(theirs)).encode(TEXTS)
    [path] = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(DAMAGE[damage](whole))
    np.testing.assert_equal(Engine(ss.load_tokenizer(theirs)).encode(TEXTS), expected)
    assert contents(folder) == {path.name: whole}


def test_a_folder_that_cannot_be_written_only_costs_time(folder, theirs):
    write(folder, "a file in the folder's place")
    tokenizer = ss.load_tokenizer(theirs)
    np.testing.assert_equal(Engine(tokenizer).encode(TEXTS), tokenizer.encode_flat(TEXTS))


def test_another_vocabulary_library_or_version_has_another_file(folder, theirs, monkeypatch):
    Engine(ss.load_tokenizer(theirs))
    Engine(ss.load_tokenizer(theirs))
    Engine(ss.load_tokenizer(made.byte_level("</s>", size=499)))
    monkeypatch.setattr(hf, "__version__", "0.99")
    Engine(ss.load_tokenizer(theirs))
    monkeypatch.setattr(compiled, "_own_code_hash", lambda: b"other code")
    Engine(ss.load_tokenizer(theirs))
    assert len(os.listdir(folder)) == 4


def test_a_file_that_went_unused_for_a_month_is_removed(folder, theirs):
    os.utime(write(folder / "old", "x"), (0, 0))
    write(folder / "recent", "x")
    Engine(tokenizer := ss.load_tokenizer(theirs))
    assert set(os.listdir(folder)) == {"recent", tokenizer.compiled_path.name}


def with_other_merges(tokenizer, change):
    """Write a compiled file whose checksum is right, and whose merge table isn't."""
    kept = compiled.load_compiled(tokenizer.compiled_path)
    table = kept["model merge_table"].copy()
    change(table[1 << 17 :].view(np.uint64).reshape(-1, 2, 4))  # Each bucket has four pairs, and then their merges.
    tokenizer.compiled_path.unlink()
    compiled.save_compiled(tokenizer.compiled_path, kept | {"model merge_table": table})


def test_the_audit_finds_a_wrong_merge_table(tmp_path, theirs, monkeypatch):
    Engine(tokenizer := ss.load_tokenizer(theirs))
    with_other_merges(tokenizer, lambda buckets: buckets[::2].fill(0))
    with pytest.warns(ss.ShardstoreWarning, match="other ids"):
        assert Engine(ss.load_tokenizer(theirs)).native is None
    monkeypatch.setattr(engines, "_passes_probe", lambda *_: True)
    with pytest.raises(ss.ShardstoreError, match="audit"):
        build(write(tmp_path / "in.jsonl", TEXTS[8:]), tmp_path / "out", theirs)
    assert not (tmp_path / "out/index.json").exists()


@pytest.mark.parametrize("change", [lambda buckets: buckets[:, 0].fill(1), lambda buckets: buckets[:, 1].fill(10**6)])
def test_a_merge_table_that_is_full_or_has_unknown_ids_is_refused(theirs, change):
    Engine(tokenizer := ss.load_tokenizer(theirs))
    with_other_merges(tokenizer, change)
    with pytest.raises(ValueError, match="limits"):
        native.extension.new_model(engines.recipe_of(ss.load_tokenizer(theirs), False).tables(2))


def test_threads_that_share_an_engine_pass_the_audit(theirs, monkeypatch):
    monkeypatch.setattr(audit, "ONE_IN", 1)
    engine = Engine(tokenizer := ss.load_tokenizer(theirs))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(engine.encode, [TEXTS] * 40))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_equal(results, [tokenizer.encode_flat(TEXTS)] * 40)
