"""Each figure of `compare`, against an example that is worked by hand, a naive loop or another tool."""

import math
import statistics

import numpy as np
import pytest
import tokenization_scorer
from support import vocabularies as made
from support.helpers import SCRIPTS, real_texts, store_of, write

import shardstore as ss
from shardstore.measure import metrics

TEXTS = real_texts(80, 200)


def flat(*texts):
    return np.array([token for text in texts for token in text]), np.array(list(map(len, texts)))


def test_the_bigram_by_hand():
    """With ^ for a text's start, the pairs are ^0 once, 01 twice and 10 once. So the discount is 2 / (2 + 2).

    0 has followed two tokens, and 1 one. That discount is 1 / (1 + 2), and gives each of the three ids 2 / 9.
    """
    fallback = [(2 - 1 / 3 + 2 / 9) / 3, (1 - 1 / 3 + 2 / 9) / 3, 2 / 9 / 3]
    chances = [0.5 + 0.5 * fallback[0], (1.5 + 0.5 * fallback[1]) / 2, 0.5 * fallback[2], fallback[0]]
    bits = metrics.bigram_bits(flat([0, 1, 0, 1]), flat([0, 1, 2, 0]), 3)
    assert bits == pytest.approx(-sum(map(math.log2, chances)))


def test_the_bigrams_chances_sum_to_one():
    seen = flat(*np.random.default_rng(0).integers(0, 6, (5, 9)).tolist())
    for first in range(8):
        both = sum(2 ** -metrics.bigram_bits(seen, flat([first, second]), 8) for second in range(8))
        assert both == pytest.approx(2 ** -metrics.bigram_bits(seen, flat([first]), 8))


def test_renyi_efficiency_is_that_of_tokenization_scorer(tmp_path):
    tokenizer = made.byte_level()
    (row,) = ss.compare(write(tmp_path / "in.jsonl", TEXTS), [tokenizer], all_metrics=True)
    lines = [" ".join(map(str, found.ids)) for found in tokenizer.encode_batch(TEXTS)]
    theirs = tokenization_scorer.score(lines, metric="renyi", power=2.5, vocab=row["vocab_size"])
    assert row["renyi_efficiency"] == pytest.approx(theirs)


def test_the_further_metrics_by_hand(tmp_path):
    """Each byte is a token. 1234 is cut three times, once rightly, so its F1 is 2 / 4. That of 7 is 1."""
    texts = ["é1234", "a7" + "z" * 10, "z"]
    (row,) = ss.compare(write(tmp_path / "in.jsonl", texts), ["bytes"], all_metrics=True)
    assert row["whole_characters"] == 17 / 19
    assert row["digit_boundary_f1"] == 0.75
    assert (row["rare_tokens"], row["one_document_tokens"]) == (255, 1)


def test_the_margin_and_the_ties(cli, tmp_path):
    tokenizer = made.byte_level()
    source = write(tmp_path / "in.jsonl", TEXTS)
    row, same, other = ss.compare(source, {"a": tokenizer, "b": tokenizer, "bytes": "bytes"})
    tokens = [len(found.ids) for found in tokenizer.encode_batch(TEXTS)]
    residuals = [len(text.encode()) - row["bytes_per_token"] * count for text, count in zip(TEXTS, tokens)]
    error = statistics.stdev(residuals) / math.sqrt(len(TEXTS)) / statistics.mean(tokens)
    assert row["bytes_per_token_margin"] == pytest.approx(1.96 * error)
    assert [found["not_different_from"] for found in (row, same, other)] == [["b"], ["a"], []]
    printed = cli("compare", source, "-t", "bytes", "-t", "bytes", "--all-metrics").out
    assert "don't differ in bytes per token" in printed
    assert "unigram" not in printed


def test_parity_needs_parallel_text(tmp_path):
    records = [{"text": "yes", "language": "en"}, {"text": "да", "language": "ru"}]
    rows = ss.compare(write(tmp_path / "a.jsonl", records), ["bytes"], by="language", parallel_to="en")
    assert [row["parity"] for row in rows] == [None, 1, 4 / 3]
    with pytest.raises(ss.InputError, match="isn't parallel"):
        ss.compare(write(tmp_path / "b.jsonl", records + records[:1]), ["bytes"], by="language", parallel_to="en")


@pytest.mark.parametrize(
    "make", [made.byte_level, made.byte_fallback, lambda: made.byte_fallback(metaspace=True), made.unigram]
)
def test_the_round_trip_is_what_decoding_gives(tmp_path, make):
    texts = [*TEXTS[:20], *SCRIPTS, " lead", "two  spaces", "a\u2581b", "end ", "a\tb\n"]
    tokenizer = ss.load_tokenizer(make())
    (row,) = ss.compare(write(tmp_path / "in.jsonl", texts), [tokenizer])
    assert row["round_trip"] == sum(tokenizer.decode(tokenizer.encode(text)) == text for text in texts) / len(texts)


def test_a_selection_compares_as_its_text_does(tmp_path):
    selection = store_of(tmp_path / "store", TEXTS).select(range(10, 50))
    (ours,) = ss.compare(selection, [made.byte_level()])
    (theirs,) = ss.compare(write(tmp_path / "in.jsonl", TEXTS[10:50]), [made.byte_level()])
    assert ours | {"mb_per_second": 0} == theirs | {"mb_per_second": 0}


def test_the_sizes_are_plotted(cli, tmp_path):
    source = write(tmp_path / "in.jsonl", TEXTS)
    reports = ss.train_tokenizer(source, tmp_path / "t.json", [300, 400], progress=False)
    flags = [word for report in reports for word in ("-t", report["path"])]
    cli("compare", source, *flags, "--by", "file", "--plot-sizes", tmp_path / "sizes.svg")
    assert "in.jsonl" in (tmp_path / "sizes.svg").read_text()
