"""Finding test items by tokens and by words, beside a naive loop."""

import json
import re
import textwrap
import unicodedata
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import BERT, GPT2, SMOL, T5, build, documents, real_texts, store_of, texts_of, write

import shardstore as ss
from shardstore import native
from shardstore.read.explore import overlap, scan
from shardstore.read.explore.words import plain_words, words_of
from shardstore.texts import Texts

TEXTS = real_texts(150, 200)
ITEM = "A ferry leaves the north bank every nine minutes, and takes 4 minutes to cross. How many boats are needed?"
LICENSE = "this text may be copied and changed by anyone so long as this very notice stays with each copy"
CHINESE = "渡船每九分钟从北岸开出一班，过河需要四分钟，请问一共需要多少条船"


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(scan, "BLOCK_TOKENS", 1000)
    monkeypatch.setattr(overlap, "_STEP", 100)
    monkeypatch.setattr(overlap, "_MOST_COMPARED", 500)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("gpt2"), TEXTS, GPT2, shard_size=5000)


def runs_of(units, n):
    return {tuple(units[start : start + n]) for start in range(len(units) - n + 1)}


def sharing(items, in_store, n):
    in_items, in_store = ([runs_of(units, n) for units in side] for side in (items, in_store))
    return [[i, j] for i, one in enumerate(in_items) for j, other in enumerate(in_store) if one & other]


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:.*fewer than", "ignore:The texts match")
@pytest.mark.parametrize("n", [1, 5, 13, 32])
def test_overlap_equals_a_naive_loop(gpt2, n):
    def with_single_spaces(ids):
        runs = groupby(ids, lambda token: gpt2.tokenizer.piece(token).isspace())
        return [token for is_space, run in runs for token in (["space"] if is_space else run)]

    items = [text[30:270] for text in real_texts(100, 333)] + [TEXTS[20][-40:] + TEXTS[21][:40], ""]
    encoded = map(gpt2.tokenizer.encode, items)
    by_tokens = sharing(map(with_single_spaces, encoded), map(with_single_spaces, documents(gpt2)), n)
    assert gpt2.overlap(iter(items), n).tolist() == by_tokens != []
    words = [[plain_words(text, merges_numbers=False) for text in side] for side in (items, TEXTS)]
    assert gpt2.overlap(items, words=n).tolist() == sharing(*words, n) != []


@pytest.mark.hub
def test_indentation_is_no_match(tmp_path):
    files = [f"class Shelf{n}:\n    def count(self):\n{' ' * 16}yield {n}\n" for n in range(30)]
    item = f"def any_near(values):\n    for left in values:\n{' ' * 16}return left - right < 1\n"
    assert store_of(tmp_path, [*files, item], GPT2).overlap([item]).tolist() == [[0, 30]]


@pytest.mark.hub
@pytest.mark.parametrize("tokenizer", ["bytes", GPT2, SMOL])
def test_words_are_found_however_they_are_written(tmp_path, tokenizer):
    french = "Élodie a acheté trois pêches à côté du théâtre où Noël répète déjà sa pièce"
    copies = [
        f"Question: {textwrap.fill(ITEM, 20).upper()}".replace("\n", "\r\n"),
        ITEM.replace("4", "5"),  # another exercise
        "练习：" + "\n".join(textwrap.wrap(CHINESE, 7)),
        unicodedata.normalize("NFD", french.lower()).replace(" ", "\u00a0"),
    ]
    store = store_of(tmp_path, copies, tokenizer)
    assert store.overlap([ITEM, CHINESE, french], words=13).tolist() == [[0, 0], [1, 2], [2, 3]]


@given(
    st.lists(
        st.text(st.sampled_from("aB 1.,0-\néß٣½今\u0301\u00ad한\U00020000\U000e0100ﷺ") | st.characters(codec="utf-8"))
    ),
    st.booleans(),
)
def test_the_native_words_equal_their_twin(texts, merges_numbers):
    texts = Texts.of([*texts, "".join(texts) * 300])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "IS_COMPILED", False)
        expected = words_of(texts, merges_numbers=merges_numbers)
    assert all(map(np.array_equal, words_of(texts, merges_numbers=merges_numbers), expected))


def test_boilerplate_is_warned_of_and_can_be_ignored(tmp_path):
    store = store_of(tmp_path, [f"file {n}\n{LICENSE}" for n in range(60)] + [ITEM])
    items = [f"{LICENSE} {ITEM}", f"Other words. {LICENSE}"]
    with pytest.warns(ss.ShardstoreWarning, match="match 61 of the 61 documents"):
        assert len(store.overlap(items, words=13, boilerplate=60)) == 121
    with pytest.warns(ss.ShardstoreWarning, match="Ignored as boilerplate: 7 runs of 2 texts"):
        assert store.overlap(items, words=13, boilerplate=59).tolist() == [[0, 60]]


def test_overlap_says_what_it_can_not_find(store):
    with pytest.warns(ss.ShardstoreWarning, match="1 of 1 texts have fewer than 13 tokens"):
        assert store.overlap(["short"]).shape == (0, 2)
    with pytest.warns(ss.ShardstoreWarning, match="1 of 2 texts have fewer than 13 words"):
        assert store.overlap(["a few words, but many tokens", ITEM], words=13).shape == (0, 2)
    assert store.overlap([]).shape == store.overlap([], words=13).shape == (0, 2)
    for texts, options, message in [
        ("a text", {}, r"pass \[text\]"),
        ([ITEM], {"n": 8, "words": 8}, "only one of"),
        ([ITEM, "\ud800"], {"words": 8}, "Text 1 has a lone surrogate"),
        ([ITEM], {"boilerplate": 0}, "boilerplate must be"),
    ]:
        with pytest.raises(ss.OptionError, match=message):
            store.overlap(texts, **options)


def test_words_go_from_line_to_line_but_not_from_side_to_side(tmp_path):
    lines = store_of(tmp_path / "lines", ["other", ITEM.replace(" the ", " the\n")], sentences=True)
    assert lines.overlap([ITEM], words=20).tolist() == [[0, 1]]
    pair = {"prompt": "one ", "chosen": "two three", "rejected": "four"}
    build(write(tmp_path / "in.jsonl", [pair]), tmp_path / "pairs", **{f"{name}_field": name for name in pair})
    assert ss.open(tmp_path / "pairs").overlap(["three one", "one four"], words=2).tolist() == [[1, 0]]


def test_convert_writes_the_clean_store(tmp_path, cli):
    store_of(tmp_path / "a", ["first", ITEM.lower()])
    store_of(tmp_path / "b", [f"See: {ITEM}", "last"])
    items = write(tmp_path / "test.jsonl", [{"question": ITEM, "answer": "Two boats."}])
    convert = ["convert", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "clean", "--without-overlap", items]
    assert "No test item has 13 words" in cli(*convert, "--text-field", "answer", status=1).err
    assert "overlap test items: 2" in cli(*convert, "--text-field", "question").out
    assert texts_of(tmp_path / "clean") == ["first", "last"]
    found = cli("overlap", tmp_path / "a", items, "--text-field", "question", "--words", 13, "--json").out
    assert (json.loads(found)["words"], json.loads(found)["documents_found"]) == (13, 1)

    for number, given_items in enumerate([[ITEM], write(tmp_path / "test.txt", ITEM)]):
        ss.convert(tmp_path / "a", tmp_path / f"{number}", without_overlap=given_items, words=8)
        assert texts_of(tmp_path / f"{number}") == ["first"]
    assert re.search("settings of --without", cli(*convert[:-2], "--words", 8, status=1).err)
    with pytest.raises(ss.OptionError, match="No document is free of the test items"):
        ss.convert(tmp_path / "a", tmp_path / "empty", without_overlap=["first", ITEM], words=1)


@pytest.mark.hub
def test_overlap_encodes_the_items_as_the_store_did(tmp_path):
    text = "The first line is here.\r\n\nA second one follows."
    assert store_of(tmp_path / "lines", ["a", text], GPT2, sentences=True).overlap([text], 10).tolist() == [[0, 1]]
    path = write(tmp_path / "in.jsonl", [{"a": "what is the sky like", "b": "It is blue and wide"}])
    build(path, tmp_path / "pairs", BERT, completion_tokenizer=GPT2, prompt_field="a", completion_field="b")
    items = ["what is the sky", "It is blue and", "none of these words"]
    assert ss.open(tmp_path / "pairs").overlap(items, 3).tolist() == [[0, 0], [1, 0]]
    with pytest.warns(ss.ShardstoreWarning, match="1 texts have characters that the tokenizer lacks"):
        store_of(tmp_path / "t5", ["a"], T5).overlap(["안녕 하세요", "one two three"], 2)
    with pytest.warns(ss.ShardstoreWarning, match="No run of words with those can be found"):
        ss.open(tmp_path / "t5").overlap(["안녕 하세요"], words=2)
