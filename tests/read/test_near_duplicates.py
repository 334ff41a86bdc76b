"""Near copies: beside exact similarities, a naive union-find and datatrove."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import GPT2, build, store_of, texts_of, write
from xxhash import xxh64_intdigest

import shardstore as ss
from shardstore import native
from shardstore.order import hash64
from shardstore.read.explore import clusters, scan, signatures

LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))
WORDS = np.array(["".join(letters) for letters in np.random.default_rng(0).choice(LETTERS, (20_000, 6))])


def prose(seed, words=200):
    return " ".join(np.random.default_rng([1, seed]).choice(WORDS, words))


def edited(text, share, seed=0):
    """Replace this share of the words."""
    random, words = np.random.default_rng([2, seed]), np.array(text.split())
    places = random.choice(len(words), round(share * len(words)), replace=False)
    words[places] = random.choice(WORDS, len(places))
    return " ".join(words)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(scan, "BLOCK_TOKENS", 20_000)
    monkeypatch.setattr(clusters, "_PART_RECORDS", 500)
    monkeypatch.setattr(clusters, "_BATCH_RECORDS", 300)


@pytest.mark.parametrize("tokenizer", ["bytes", pytest.param(GPT2, marks=pytest.mark.hub)])
def test_copies_are_found_however_they_are_written(tmp_path, tokenizer):
    chinese = "".join(map(chr, np.random.default_rng(0).integers(0x4E00, 0x9FA5, 300)))
    russian = prose(1).translate(str.maketrans("".join(LETTERS), "абвгдеёжзийклмнопрстуфхцчш"))
    dated = " ".join(f"{word} {number}" for number, word in enumerate(prose(2).split()))
    originals = [prose(0), chinese, russian, dated, "Yes.", "line 1"]
    copies = [
        textwrap.fill(prose(0).title(), 30).replace("\n", ",\r\n"),
        "。\n".join(textwrap.wrap(chinese, 11)),
        russian.upper(),
        dated.replace("1", "3.14"),
        "Yes.",
        "line 2",  # It is too short to be compared by words.
    ]
    assert store_of(tmp_path, originals + copies, tokenizer).near_duplicates().tolist() == [6, 7, 8, 9, 10]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.02, 0.04])
def test_recall_is_datatroves_and_unrelated_documents_stay_apart(tmp_path, share, monkeypatch):
    from datatrove.pipeline.dedup import minhash

    monkeypatch.setattr(minhash, "load_word_tokenizer", lambda _: SimpleNamespace(word_tokenize=str.split))
    monkeypatch.setattr(minhash, "create_hash_func", lambda _: lambda text: xxh64_intdigest(text.encode()))
    peer = minhash.MinhashDedupSignature(str(tmp_path / "peer"))
    originals = [prose(seed, 100) for seed in range(3000)]
    copies = [edited(text, share, seed) for seed, text in enumerate(originals)]
    bands = [[peer.get_signature(peer.get_shingles(text)) for text in side] for side in (originals, copies)]
    theirs = (np.array(bands[0]) == np.array(bands[1])).all(axis=2).any(axis=1).mean()
    found = store_of(tmp_path / "store", originals + copies).near_duplicates()
    assert found.min() >= len(originals)
    assert len(found) / len(copies) == pytest.approx(theirs, abs=0.03)


def test_short_texts_match_under_any_framing(tmp_path):
    bare, framed = store_of(tmp_path / "bare", ["a", "Yes."], bos=False), store_of(tmp_path / "framed", ["Yes."])
    assert bare.near_duplicates(of=framed).tolist() == [1]


def test_the_threshold_decides(tmp_path):
    originals = [prose(seed) for seed in range(100)]
    store = store_of(tmp_path, originals + [edited(text, 0.05) for text in originals])  # a similarity of about 0.63
    strict, usual, lax = (len(store.near_duplicates(threshold)) for threshold in (0.95, 0.72, 0.4))
    assert strict == 0 and 10 < usual < 50 and lax > 95
    for threshold in (72, 0.1, "0.8", True, float("nan")):
        with pytest.raises(ss.OptionError, match=r"from 0\.3 to 1"):
            store.near_duplicates(threshold)


@given(st.lists(st.integers(0, 40), max_size=6), st.integers(0, 9))
def test_the_native_signatures_equal_their_twin(lengths, seed):
    edges = np.cumsum([0, 5, *lengths])
    words = np.random.default_rng(seed).integers(0, 1 << 64, edges[-1], np.uint64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "IS_COMPILED", False)
        expected = signatures.signatures_of(words, edges)
    assert np.array_equal(signatures.signatures_of(words, edges), expected)


@given(st.integers(1, 400), st.integers(1, 3), st.integers(1, 900), st.integers(0, 9))
def test_clusters_equal_a_naive_search(count, bands, values, seed):
    keys = hash64(np.random.default_rng(seed).integers(0, values, (count, bands)))
    joined = clusters.Clusters(count)
    for earlier, later in clusters.matches(np.array_split(keys, 7), keys.size):
        joined.join(earlier, later)
    expected = np.arange(count)
    for key in np.unique(keys):
        members = np.isin(expected, expected[(keys == key).any(axis=1)])
        expected[members] = expected[members].min()
    assert joined.firsts().tolist() == expected.tolist()


@pytest.fixture
def crawls(tmp_path):
    """Documents 2, 3 and 5 are near copies of 0, and 4 is one of 1. The first of val is one of 1 too."""
    texts = [prose(0), prose(1), prose(0) + " end", prose(0).upper(), f"On {prose(1)}", prose(0), prose(2)]
    rows = [{"text": text, "crawl": crawl} for text, crawl in zip(texts, ["a", "a", "b", "a", None, "b", None])]
    val = write(tmp_path / "val.jsonl", [{"text": text, "crawl": "b"} for text in (prose(1) + "!", prose(3), prose(3))])
    build(write(tmp_path / "in.jsonl", rows), tmp_path / "store", keep="crawl", val_input=val, shard_size=6000)
    return ss.open(tmp_path / "store")


def test_groups_muting_selections_and_workers(crawls):
    assert crawls.near_duplicates().tolist() == crawls.near_duplicates(workers=1).tolist() == [2, 3, 4, 5]
    assert crawls.near_duplicates(within="crawl").tolist() == [3, 5]
    assert crawls.mute([0, 2, 1, 4]).near_duplicates().tolist() == [0, 2, 4, 5]
    backwards = crawls.select([6, 5, 4, 3, 1])
    with ThreadPoolExecutor(3) as executor:
        assert backwards.near_duplicates(executor=executor).tolist() == backwards.near_duplicates().tolist() == [3, 4]
    with pytest.raises(ss.OptionError, match="no column 'dump'"):
        crawls.near_duplicates(within="dump")


def test_clusters_are_saved_as_columns(crawls):
    crawls.near_duplicates(save_as="cluster")
    columns = ss.open(crawls.path).columns.to_table().to_pydict()
    assert (columns["cluster"], columns["cluster_size"]) == ([0, 1, 0, 0, 1, 0, 6], [4, 2, 4, 4, 2, 4, 1])
    with pytest.raises(ss.OptionError, match="has a column 'cluster' already"):
        crawls.near_duplicates(save_as="cluster")
    crawls.near_duplicates(within="crawl", save_as="cluster", overwrite=True)
    assert crawls.select("cluster_size > 1").num_documents == 4
    with pytest.raises(ss.OptionError, match="Only a whole store"):
        crawls.select([0, 2]).near_duplicates(save_as="other")
    assert ss.verify(crawls.path) == []


def test_val_documents_with_a_near_copy_in_train(crawls, cli):
    val = ss.open(crawls.path, "val")
    assert (val.near_duplicates(of=crawls).tolist(), val.near_duplicates(of=crawls, within="crawl").tolist()) == (
        [0],
        [],
    )
    printed = cli("near-duplicates", crawls.path, "--split", "val", "--of", "train").out
    assert "1 of 3 documents of val have a near copy in train" in printed
    assert "val.jsonl, line 1" in printed and "in.jsonl, line 2" in printed


def test_the_command_shows_pairs_with_their_exact_similarity(crawls, cli):
    pairs = json.loads(cli("near-duplicates", crawls.path, "--json").out)["pairs"]
    found = {pair["copy"]["document"]: (pair["original"]["document"], pair["similarity"]) for pair in pairs}
    assert found == {2: (0, 196 / 197), 3: (0, 1), 4: (1, 196 / 197), 5: (0, 1)}
    assert pairs[0]["copy"]["text"] == pairs[0]["original"]["text"] + " end"
    assert "4 of 7 documents are near copies" in cli("near-duplicates", crawls.path, "--sample", 0).out


def test_convert_leaves_them_out_across_sources(crawls, tmp_path, cli):
    store_of(tmp_path / "more", [prose(2).title(), prose(4)])
    convert = ["convert", crawls.path, tmp_path / "more", "-o", tmp_path / "clean", "--split", "train"]
    assert "duplicates: 1, near duplicates: 4" in cli(*convert, "--dedup", "--near-dedup").out
    assert texts_of(tmp_path / "clean") == [prose(0), prose(1), prose(2), prose(4)]
    assert "settings of --near-dedup" in cli(*convert, "--threshold", 0.8, status=1).err
    summary = ss.convert(crawls.path, tmp_path / "by-crawl", near_dedup=True, within="crawl", threshold=0.9)
    assert summary.counts == {"near duplicates": 3}


def test_a_shared_template_is_warned_of(tmp_path):
    with pytest.warns(ss.ShardstoreWarning, match="One cluster of near copies has 120 of the 120"):
        store_of(tmp_path, [f"{prose(0)} {word}" for word in WORDS[:120]]).near_duplicates()


def test_no_room_for_the_signatures(crawls, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / "in.jsonl"))
    with pytest.raises(ss.StoreError, match="Set SHARDSTORE_CACHE"):
        crawls.near_duplicates()


def test_in_a_compressed_bucket(crawls, bucket):
    ss.copy(crawls.path, url := bucket.new_url(), compress="zstd")
    with ThreadPoolExecutor(2) as executor:
        assert ss.open(url).near_duplicates(executor=executor, save_as="cluster").tolist() == [2, 3, 4, 5]
    assert ss.open(url).select("cluster_size == 1").num_documents == 1
