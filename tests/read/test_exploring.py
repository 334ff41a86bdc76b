"""search, duplicates and stats, each beside a naive loop."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.families import MAKERS, tokenizer_of
from support.helpers import BERT, DATA, GPT2, SMOL, T5, build, documents, real_texts, store_of, texts_of, write

import shardstore as ss
from shardstore import native
from shardstore.native.arrays import find_spelled
from shardstore.read.explore import scan
from shardstore.texts import Texts

TEXTS = real_texts(150, 200)
PAIRS = {"prompt_field": "prompt", "chosen_field": "chosen", "rejected_field": "rejected"}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(scan, "BLOCK_TOKENS", 1000)
    monkeypatch.setattr(scan, "_DOCUMENTS_AT_ONCE", 64)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("gpt2"), TEXTS, GPT2, shard_size=5000)


@pytest.mark.hub
@given(st.sampled_from(TEXTS), st.integers(0, 400), st.integers(1, 30))
def test_search_finds_what_python_finds(gpt2, text, start, length):
    needle = text[start % len(text) :][:length]
    assert gpt2.search(needle).tolist() == [i for i, one in enumerate(TEXTS) if needle in one]


@pytest.mark.hub
@pytest.mark.parametrize("family", MAKERS)
def test_search_misses_nothing_under_any_tokenizer(tmp_path, family):
    tokenizer = tokenizer_of(family)
    some = range(0, tokenizer.vocab_size, 1 + tokenizer.vocab_size // 3000)
    assert tokenizer.all_pieces()[:: some.step] == list(map(tokenizer.piece, some))
    store = store_of(tmp_path, TEXTS, tokenizer, eos=False)
    rng, tried = np.random.default_rng(0), 0
    for document, text in enumerate(TEXTS[6:], 6):
        if tokenizer.special_ids.get("unk") not in store.documents[document] and len(text) > 20 and tried < 25:
            start = rng.integers(len(text) - 15)
            if needle := text[start : start + 14].strip():
                assert document in store.search(needle), needle
                tried += 1
    assert tried > 5


@pytest.mark.hub
@pytest.mark.parametrize("tokenizer", [BERT, T5, GPT2])
def test_a_space_at_either_end_counts(tmp_path, tokenizer):
    store = store_of(tmp_path, ["see the cat", "so there goes", "we bathe now"], tokenizer)
    assert [store.search(text).tolist() for text in ("the", "the ", " the", " the ")] == [
        [0, 1, 2],
        [0, 2],
        [0, 1],
        [0],
    ]


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:Some documents spell a special token")
def test_search_under_a_tokenizer_that_loses_text(tmp_path):
    store = store_of(tmp_path, ["Don't  STOP\nthe café", "a 🦊 [UNK]"], BERT, sentences=True)
    assert [store.search(text).tolist() for text in ("don't stop", "Cafe", "stop the", "sep")] == [[0], [0], [], []]
    for text, message in [("🦊", "no tokens for"), ("a\nb", "one line"), ("", "1 to"), ("a" * 100_001, "1 to")]:
        with pytest.raises(ss.OptionError, match=message):
            store.search(text)


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:Some documents spell a special token")
def test_special_tokens_are_found_only_whole_and_framing_never(tmp_path):
    store = store_of(tmp_path / "text", ["a", "b <|endoftext|> c"], GPT2)
    assert store.search("<|endoftext|>").tolist() == store.search("endof").tolist() == [1]
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day."}]
    build(write(tmp_path / "in.jsonl", [{"messages": turns}]), tmp_path / "chat", SMOL, messages_field="messages")
    chat = ss.open(tmp_path / "chat")
    assert (chat.search("<|im_start|>assistant\nGood").tolist(), chat.search("start").tolist()) == ([0], [])


@given(st.lists(st.sampled_from(["", "a", "b", "ab", "b" * 17, "a" * 9000]), min_size=1, max_size=5), st.data())
def test_the_native_search_equals_its_twin(spellings, data):
    ids = np.array(
        data.draw(st.lists(st.integers(0, len(spellings) - 1), max_size=12)),
        data.draw(st.sampled_from(["<u2", "<i4", "<i8"])),
    )
    needle = data.draw(st.sampled_from([b"a", b"ba", b"a" * 17_000 + b"b", b"b" + b"a" * 27_000, b"abab"]))
    call = Texts.of(spellings), ids, np.array([0, len(ids) // 2]), np.array([len(ids)] * 2), needle
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "IS_COMPILED", False)
        expected = find_spelled(*call).tolist()
    assert find_spelled(*call).tolist() == expected


def test_the_native_search_refuses_an_id_past_the_vocabulary():
    with pytest.raises((ValueError, IndexError)):
        find_spelled(Texts.of(["a"]), np.array([1], "<u2"), np.array([0]), np.array([1]), b"a")


def test_in_a_store_of_preferences_the_pair_is_the_unit(tmp_path):
    answers = [("abc", "xyz"), ("xyz", "abc"), ("abc", "xyz"), ("abc", "other")]
    rows = [{"prompt": "p", "chosen": chosen, "rejected": rejected} for chosen, rejected in answers]
    build(write(tmp_path / "in.jsonl", rows), tmp_path / "out", bos=False, **PAIRS)
    store = ss.open(tmp_path / "out")
    assert (store.duplicates().tolist(), store.search("xy").tolist(), store.search("cp").tolist()) == (
        [2],
        [0, 1, 2],
        [],
    )
    assert store.overlap(["other"], 4).tolist() == [[0, 3]]
    assert store.stats()["documents"] == 4
    assert ss.convert(store, tmp_path / "clean", dedup=True).counts == {"duplicates": 1}
    assert len(ss.Preferences(ss.open(tmp_path / "clean"), 16)) == 3


@given(st.lists(st.sampled_from(TEXTS[:12]), min_size=1, max_size=100))
def test_duplicates_are_the_later_copies(fresh, texts):
    store = store_of(fresh(), texts, shard_size=9000)
    assert store.duplicates().tolist() == [i for i, text in enumerate(texts) if text in texts[:i]]
    assert documents(store.without(store.duplicates())) == documents(store_of(fresh(), list(dict.fromkeys(texts))))


def test_the_same_ids_with_another_mask_are_no_copy(tmp_path):
    with ss.Writer(tmp_path, "bytes", bos=False, shard_size=12) as writer:
        for mask in (None, None, [0, 1], [1, 1], [0, 1]):
            writer.add_tokens([5, 6], mask)
    assert ss.open(tmp_path).duplicates().tolist() == [1, 3, 4]


def test_dedup_goes_across_the_sources(tmp_path, cli):
    for name, texts in {"a": "xyx", "b": "yx", "c": "zy"}.items():
        store_of(tmp_path / name, list(texts))
    assert (
        "duplicates: 4" in cli("convert", *(tmp_path / name for name in "abc"), "-o", tmp_path / "out", "--dedup").out
    )
    assert texts_of(tmp_path / "out") == list("xyz")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    web = [{"text": text, "language": "ab"[i % 3 == 0]} for i, text in enumerate([*TEXTS, TEXTS[9], "buy now! " * 200])]
    inputs = [
        write(folder / "web.jsonl", web),
        write(folder / "more.jsonl", [{"text": "x\x1b[2J\ny", "language": None}]),
    ]
    held_out = write(folder / "held.jsonl", [{"text": text, "language": "a"} for text in ("new", TEXTS[7])])
    build(inputs, folder / "out", GPT2, val_input=held_out, keep="language", shard_size=5000)
    return ss.open(folder / "out")


@pytest.mark.hub
def test_stats_equal_a_naive_count(corpus, cli, tmp_path):
    facts, listed = corpus.stats(), documents(corpus)
    lengths, counts = sorted(map(len, listed)), Counter(token for ids in listed for token in ids)
    assert [facts["lengths"][key] for key in ("min", "max")] == [lengths[0], lengths[-1]]
    assert facts["lengths"]["percentiles"]["50"] == lengths[76]
    assert sum(row["tokens"] for row in facts["lengths"]["histogram"]) == sum(lengths)
    assert [(row["id"], row["count"]) for row in facts["most_used_tokens"][:3]] == counts.most_common(3)
    assert facts["unused_tokens"]["ids"] == [token for token in range(50257) if token not in counts]
    assert [row["tokens"] for row in facts["groups"]["largest"]] == [sum(lengths) - len(listed[-1]), len(listed[-1])]
    assert [row["documents"] for row in corpus.stats("language")["groups"]["largest"]] == [101, 51, 1]
    assert facts["most_repetitive"][0]["origin"]["line"] == 152
    assert [one["document"] for one in facts["duplicates"]["examples"]] == [150]
    assert [one["origin"]["line"] for one in facts["val_in_train"]["examples"]] == [2]
    assert ss.open(corpus.path, "val").stats()["val_in_train"] == facts["val_in_train"]
    assert json.loads(cli("stats", corpus.path, "--json").out) == facts
    assert "also in train: 1 of 2" in cli("stats", corpus.path, "--by", "language", "--plot", tmp_path / "a.png").out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "no column 'lang'" in cli("stats", corpus.path, "--by", "lang", status=1).err


@pytest.mark.hub
def test_the_commands_show_context_and_origins(corpus, cli, tmp_path):
    assert re.search(r"more\.jsonl, line 1\)\n  x\\x1b\[\[\[2J\]\]\\ny", cli("search", corpus.path, "[2J").out)
    found = json.loads(cli("search", corpus.path, "import", "--json").out)
    assert [match["document"] for match in found["matches"]] == corpus.search("import").tolist()
    assert f"and {found['documents'] - 1} more" in cli("search", corpus.path, "import", "--limit", 1).out
    items = write(
        tmp_path / "test.jsonl", [{"question": text, "answer": "a"} for text in ("a b " * 20, " now! buy" * 9)]
    )
    words = ["overlap", corpus.path, items, "--text-field", "question"]
    assert re.search(r"1 of 2 items .*\n.*test\.jsonl, line 2: document 151 .*web\.jsonl, line 152", cli(*words).out)
    assert [(pair["item"], pair["document"]) for pair in json.loads(cli(*words, "--json").out)["pairs"]] == [(1, 151)]


def test_the_answers_are_the_same_in_a_bucket_and_hold_for_a_selection(corpus, bucket):
    ss.copy(corpus.path, url := bucket.new_url(), compress="zstd")
    remote, backwards = ss.open(url), corpus.select(np.arange(153)[::-1])
    assert remote.stats("language") == corpus.stats("language")
    assert (
        remote.search("def ").tolist()
        == corpus.search("def ").tolist()
        == (152 - backwards.search("def "))[::-1].tolist()
    )
    assert remote.overlap(["buy now! " * 9]).tolist() == [[0, 151]]
    assert (backwards.duplicates().tolist(), backwards.stats()["lengths"]) == ([143], corpus.stats()["lengths"])


def test_stats_of_older_stores_and_other_tools_files(cli):
    for path in ("version-1/text", "version-1/sentences", "foreign/megatron_int32"):
        assert json.loads(cli("stats", DATA / path, "--json").out)["tokens"] == ss.open(DATA / path).num_tokens
        assert "Exact duplicates" in cli("stats", DATA / path).out
