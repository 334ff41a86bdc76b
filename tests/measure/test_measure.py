"""Bits per byte; comparing and training tokenizers."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import tokenizers as hf
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import BERT, GPT2, SCRIPTS, build, real_texts, store_of, write

import shardstore as ss

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_the_meter_counts_only_text(array):
    table = ss.load_tokenizer(BERT).token_bytes
    meter = ss.BitsPerByte(table)
    with pytest.raises(ss.ShardstoreError, match="update first"):
        meter.compute()
    meter.update(
        array([[math.nan, 9.0, 9.0], [2.0, 3.0, 9.0]]), array([[-100, -1, 102], [100, 2075, 0]])
    )  # [UNK], ##ing
    meter.update(array([4.0]), array([[2075]]))
    assert meter.compute() == pytest.approx(9 / math.log(2) / 7)
    with pytest.raises(ss.ShardstoreError, match="a loss for each target"):
        meter.update(array(1.0), array([5, 6]))
    with pytest.raises(ss.ShardstoreError, match="outside the table"):
        meter.update(array([1.0]), array([len(table)]))


def test_the_meters_totals_are_64_bit():
    meter = ss.BitsPerByte(np.array([2**31 - 1], np.int32))
    meter.update(torch.tensor([2.0**25, 1, 1], dtype=torch.bfloat16), torch.zeros(3, dtype=torch.long))
    assert meter.compute() == (2**25 + 2) / (math.log(2) * 3 * (2**31 - 1))


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 5))
def test_every_token_is_scored_once_with_the_right_context(fresh, length, stride, batch_size):
    texts, stride = ["a", "héllo wörld, again", "exactly12345"], min(stride, length)
    weights = torch.randn(259, 259, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def model(ids):  # causal, and sensitive to every token of the context
        return weights[ids].cumsum(1)

    nats = 0.0
    for text in texts:
        ids = torch.tensor([1, *(byte + 3 for byte in text.encode())])
        for at in range(1, len(ids)):
            end = min(length + max(-(-(at - length) // stride), 0) * stride, len(ids) - 1)
            nats -= model(ids[None, max(end - length, 0) : at])[0, -1].log_softmax(0)[ids[at]].item()
    result = ss.evaluate_bpb(model, store_of(fresh(), texts), length, stride=stride, batch_size=batch_size)
    assert (result["tokens"], result["bytes"]) == (33, 33)
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / 33, rel=1e-5)


@torch.no_grad()
def test_the_bpb_command_equals_a_direct_computation(tmp_path, cli):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model, tokenizer, nats, count = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
        0,
        0,
    )
    for text in SCRIPTS:
        ids = torch.tensor([[50256, *tokenizer.encode(text)]])
        nats, count = nats + model(ids, labels=ids).loss.item() * (ids.shape[1] - 1), count + ids.shape[1] - 1
    build(write(tmp_path / "a.txt", "train"), tmp_path / "out", GPT2, val_input=write(tmp_path / "val.jsonl", SCRIPTS))
    result = json.loads(cli("bpb", tmp_path / "out", "--model", name, "--json").out)
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / len("".join(SCRIPTS).encode()), rel=1e-5)
    assert (result["tokens"], result["token_perplexity"]) == (count, pytest.approx(math.exp(nats / count), rel=1e-4))
    store_of(tmp_path / "bytes", ["x"])
    assert (
        "doesn't use the tokenizer" in cli("bpb", tmp_path / "bytes", "--split", "train", "--model", name, status=1).err
    )


def test_compare_against_a_naive_count(tmp_path):
    source = write(
        tmp_path / "in.jsonl", [{"text": text, "meta": {"lang": "ab"[i % 2]}} for i, text in enumerate(SCRIPTS)]
    )
    rows = ss.compare(source, {"g": GPT2, "b": BERT}, by="meta.lang")
    assert [(row["group"], row["tokenizer"]) for row in rows] == [
        (group, name) for group in (None, "a", "b") for name in "gb"
    ]
    for row in rows:
        reference = hf.Tokenizer.from_pretrained({"g": GPT2, "b": BERT}[row["tokenizer"]])
        texts = {None: SCRIPTS, "a": SCRIPTS[::2], "b": SCRIPTS[1::2]}[row["group"]]
        counts = Counter(token for text in texts for token in reference.encode(text, add_special_tokens=False).ids)
        size, tokens = len("".join(texts).encode()), counts.total()
        expected = {
            "bytes_per_token": size / tokens,
            "tokens_per_word": tokens / len(" ".join(texts).split()),
            "unknown_rate": counts[100] / tokens * (row["tokenizer"] == "b"),
            "vocab_used": len(counts) / reference.get_vocab_size(),
            "unigram_bits_per_byte": sum(-n * math.log2(n / tokens) for n in counts.values()) / size,
            "round_trip": float(row["tokenizer"] == "g"),
        }
        assert {key: row[key] for key in expected} == pytest.approx(expected)
        assert row["comparable"] == (row["tokenizer"] == "g")
    build(source, tmp_path / "out", GPT2)
    files = [*tmp_path.glob("out/train/*.bin"), *tmp_path.glob("out/train/*.idx")]
    assert rows[0]["store_bytes"] + 42 == sum(path.stat().st_size for path in files)


def test_the_compare_command(tmp_path, cli):
    sources = [write(tmp_path / f"{i}.jsonl", SCRIPTS[i::2]) for i in range(2)]
    out = cli("compare", *sources, "-t", "bytes", "-t", BERT, "--by", "file", "--plot", tmp_path / "plot.png").out
    assert all(part in out for part in ("1.jsonl: 3 documents", f"{BERT} *", "not comparable"))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli("compare", *sources, "-t", "bytes", "--json").out)[0]["bytes_per_token"] == 1
    assert "|a| |\\xc3|\\xa9|" in cli("compare", "-t", "bytes", "-t", GPT2, "--text", "a é").out


def test_a_line_break_in_a_group_adds_no_line_to_the_table(tmp_path, cli):
    source = write(tmp_path / "in.jsonl", [{"text": "some text", "kind": "a\nb"}])
    assert "\na\\nb: 1 document" in cli("compare", source, "-t", "bytes", "--by", "kind").out


@pytest.mark.parametrize("digits", [False, True])
@pytest.mark.parametrize("pattern", ["gpt2", "gpt4", "nanochat"])
def test_a_trained_bpe_is_lossless_and_fast(tmp_path, pattern, digits):
    source = write(tmp_path / "in.jsonl", [f"{text} 2024" for text in real_texts()])
    report = ss.train_tokenizer(source, tmp_path / "t.json", 700, pattern=pattern, single_digits=digits)
    assert list(build(source, tmp_path / "out", tmp_path / "t.json").engines) == ["native"]
    tokenizer = ss.open(tmp_path / "out").tokenizer
    assert [tokenizer.decode(tokenizer.encode(text)) for text in SCRIPTS] == SCRIPTS
    assert (len(tokenizer.encode("2024")) == 4) == digits
    assert (report["vocab_size"], tokenizer.special_ids["eos"]) == (700, 0)
    assert 1.5 < report["bytes_per_token"] < 4


def test_training_takes_a_bounded_sample_and_its_options(tmp_path, cli):
    source = write(tmp_path / "one document.txt", "\n".join(real_texts(1000)))
    report = ss.train_tokenizer(source, tmp_path / "a.json", 400, sample_size="100KB", special_tokens=["<pad>", "</s>"])
    assert 85_000 < report["train_bytes"] + report["held_out_bytes"] <= 100_000
    assert ss.load_tokenizer(tmp_path / "a.json").special_ids == {"pad": 0, "eos": 1}
    command = ["train-tokenizer", source, "-o", tmp_path / "b.json", "--vocab-size"]
    assert "at least 257" in cli(*command, 100, status=1).err
    assert "only 257 of 400" in cli(*command, 400, "--min-frequency", 10**6).err
    assert "held-out" in cli(*command, 900, "--model", "wordpiece").out
    row = ss.MaskedLM(store_of(tmp_path / "out", ["return"], tmp_path / "b.json"), 4)[0]["input_ids"]
    assert row[[0, 2, 3]].tolist() == [2, 3, 0]


def test_a_model_that_sees_its_targets_is_refused(tmp_path, cli):
    from transformers import ElectraConfig, ElectraForMaskedLM

    store = store_of(tmp_path / "store", ["some text"], BERT)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    ElectraForMaskedLM(ElectraConfig(embedding_size=16, initializer_range=0.2, **sizes)).save_pretrained(
        tmp_path / "model"
    )
    write(tmp_path / "model/tokenizer.json", (store.path / "tokenizer.json").read_bytes())
    assert "causal model" in cli("bpb", store.path, "--split", "train", "--model", tmp_path / "model", status=1).err


def test_comparing_by_a_field_that_no_record_has_is_refused(tmp_path):
    with pytest.raises(ss.InputError, match="No record has a value in the field 'language'"):
        ss.compare(write(tmp_path / "a.txt", "plain text"), ["bytes"], by="language")
