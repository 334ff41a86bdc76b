"""Preference pairs: how they are stored, and the view that reads them."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import GPT2, SMOL, build, byte_ids, write

import shardstore as ss

SIDES = {"chosen_field": "chosen", "rejected_field": "rejected"}
ASK = {"role": "user", "content": "The sky?"}
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("Blue.", "Green, always."))


def pairs_of(folder, rows, tokenizer="bytes", **options):
    options |= {"prompt_field": "prompt"} if "prompt" in rows[0] else {}
    build(write(folder / "in.jsonl", rows), folder / "out", tokenizer, **SIDES, **options)
    return ss.open(folder / "out")


def sides_of(view, row):
    """Each side's ids, and the ids that take loss."""
    batch = view[row]
    return [
        (
            batch[f"{side}_input_ids"][batch[f"{side}_attention_mask"] == 1].tolist(),
            batch[f"{side}_labels"][batch[f"{side}_labels"] >= 0].tolist(),
        )
        for side in ("chosen", "rejected")
    ]


@pytest.mark.hub
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"prompt": ASK["content"], "chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"prompt": [ASK], "chosen": GOOD, "rejected": BAD},
        {"prompt": [ASK], "chosen": GOOD["content"], "rejected": BAD["content"]},
    ],
)
def test_each_layout_of_messages_gives_the_ids_of_transformers(tmp_path, row):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(SMOL)
    view = ss.Preferences(pairs_of(tmp_path, [row], SMOL), 64)
    for reply, (ids, scored) in zip((GOOD, BAD), sides_of(view, 0)):
        assert ids == reference.apply_chat_template([ASK, reply], return_dict=False)
        assert reference.decode(scored) == reply["content"] + "<|im_end|>"


@pytest.mark.hub
def test_replies_within_the_prompt_take_no_loss(tmp_path):
    store = pairs_of(tmp_path, [{"chosen": [ASK, BAD, ASK, GOOD], "rejected": [ASK, BAD, ASK, BAD]}], SMOL)
    scored = [store.tokenizer.decode(ids) for _, ids in sides_of(ss.Preferences(store, 99), 0)]
    assert scored == ["Blue.<|im_end|>", "Green, always.<|im_end|>"]


@pytest.mark.hub
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "The sky is", "chosen": " blue.", "rejected": " green."},
        {"prompt": "The sky is ", "chosen": "blue.", "rejected": "green."},
        {"chosen": "The sky is blue.", "rejected": "The sky is green."},
    ],
)
def test_texts_are_encoded_with_their_prompt(tmp_path, row):
    store = pairs_of(tmp_path, [row], GPT2)
    encode = store.tokenizer.encode
    assert sides_of(ss.Preferences(store, 16), 0) == [
        ([*encode(f"The sky is{answer}"), 50256], [*encode(answer), 50256]) for answer in (" blue.", " green.")
    ]


def test_pairs_stay_together(tmp_path, cli):
    rows = [{"prompt": f"{i}:", "chosen": f"+{i}", "rejected": f"-{i}"} for i in range(300)]

    def numbers(path, split="train"):
        view = ss.Preferences(ss.open(path, split), 16)
        texts = [[view.store.tokenizer.decode(ids) for _, ids in sides_of(view, row)] for row in range(len(view))]
        assert all(chosen.replace("+", "-") == rejected != chosen for chosen, rejected in texts)
        return [int(chosen[1:].removesuffix("<eos>")) for chosen, _ in texts]

    out = pairs_of(tmp_path, rows, val=0.2, shuffle=3, shard_size=500).path
    assert sorted(numbers(out) + numbers(out, "val")) == list(range(300))
    ss.convert(out, tmp_path / "mixed", shuffle=1, shard_size=300)
    assert sorted(numbers(tmp_path / "mixed")) == sorted(numbers(out))
    assert numbers(pairs_of(tmp_path / "few", rows, max_documents=7).path) == list(range(7))
    assert numbers(pairs_of(tmp_path / "short", rows, max_tokens=12 * 3 + 11).path) == [0, 1, 2]
    assert ss.verify(tmp_path / "mixed") == []
    assert cli("show", tmp_path / "few/out").out == "--- chosen\n<bos>0:[[+0<eos>]]\n--- rejected\n<bos>0:[[-0<eos>]]\n"
    assert "preference pairs" in cli("info", out).out


@given(st.lists(st.tuples(*[st.integers(1, 12)] * 3), min_size=1, max_size=6), st.integers(5, 20), st.booleans())
def test_a_prompt_is_cut_alike_or_the_pair_is_dropped(fresh, lengths, seq_len, truncates):
    rows = [{"prompt": "abcdefghijkl"[:p], "chosen": "+" * c, "rejected": "-" * r} for p, c, r in [*lengths, (1, 1, 1)]]
    with warnings.catch_warnings(action="ignore"):
        view = ss.Preferences(pairs_of(fresh(), rows), seq_len, "truncate" if truncates else "drop")
    expected, cut = [], []
    for row in rows:
        answers = row["chosen"], row["rejected"]
        room = seq_len - 2 - max(map(len, answers))
        if room >= (1 if truncates else len(row["prompt"])):
            expected.append([(byte_ids(row["prompt"][-room:] + answer), byte_ids(answer)[1:]) for answer in answers])
            cut.append(max(len(row["prompt"]) - room, 0))
    assert [sides_of(view, row) for row in range(len(view))] == expected
    assert list(view.stats.values()) == [len(expected), np.count_nonzero(cut), sum(cut), len(rows) - len(expected)]


def test_nothing_else_takes_pairs_for_documents(tmp_path, store):
    pairs = pairs_of(tmp_path, [{"prompt": "a", "chosen": "b", "rejected": "c"}] * 9)
    assert "preferences" in json.loads((pairs.path / "index.json").read_text())["requires"]  # which release 1 refuses
    calls = [
        lambda: ss.Chunks(pairs, 4),
        lambda: ss.Packed(pairs, 16),
        lambda: ss.Padded(pairs, 16),
        lambda: pairs.get_batch(1, 4),
        lambda: ss.Preferences(store, 16),
        lambda: ss.convert([store, pairs], tmp_path / "both"),
        lambda: build(write(tmp_path / "a.jsonl", ["text"]), pairs.path, append=True),
    ]
    for call in calls:
        with pytest.raises(ss.ShardstoreError, match="preference pairs"):
            call()
    with pytest.raises(ss.ShardstoreError, match="rejected"):
        ss.convert(pairs, tmp_path / "export", to="megatron")


def test_a_loader_pads_and_inspects_pairs(tmp_path):
    view = ss.Preferences(pairs_of(tmp_path, [{"prompt": "a", "chosen": "b", "rejected": "c"}] * 3), 8)
    loader = ss.Loader(view, 2, shuffle=False, tail="pad", numpy=True)
    _, last = loader
    assert {field: set(rows[1].tolist()) for field, rows in last.items() if "rejected" in field} == {
        "rejected_input_ids": {view.pad_id},
        "rejected_labels": {-100},
        "rejected_attention_mask": {0},
    }
    assert [[one["document"] for one in row] for row in loader.inspect(0)[1]] == [[0], [1]]
