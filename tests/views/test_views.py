"""Chunks, Packed and Padded, against naive loops."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import contents, documents

import shardstore as ss
from shardstore.views import packing

FIELDS = ss.Chunks.FIELDS
corpora = st.lists(st.lists(st.booleans(), min_size=1, max_size=25), min_size=1, max_size=10)


def numbered(folder, masks, masked, shard_size):
    """A store in which every token is distinct, and for each id: its document, and whether it is scored."""
    ids, about = itertools.count(3), {}
    with ss.Writer(folder, "bytes", bos=False, eos=False, shard_size=shard_size) as writer:
        for number, mask in enumerate(masks):
            document = [next(ids) for _ in mask]
            about |= {token: (number, scored or not masked) for token, scored in zip(document, mask)}
            writer.add_tokens(document, mask if masked else None)
    return ss.open(folder), about


def naive_row(tokens, about, length, *, cross, whole):
    """`tokens` may have one more than the row, for the last target."""
    starts = [token - 1 not in about or about[token - 1][0] != about[token][0] for token in tokens]
    if whole:
        starts = [start or not i or tokens[i - 1] != token - 1 for i, (start, token) in enumerate(zip(starts, tokens))]
    labels = [token if about[token][1] and (cross or not start) else -1 for token, start in zip(tokens, starts)]
    real, positions, segments = min(len(tokens), length), [], []
    for i in range(real):
        positions.append(0 if not i or starts[i] else positions[-1] + 1)
        segments.append(positions.count(0))
    pad = length - real
    return {
        "input_ids": tokens[:real] + [0] * pad,
        "targets": (labels[1:] + [-1] * length)[:length],
        "labels": labels[:real] + [-1] * pad,
        "attention_mask": [1] * real + [0] * pad,
        "position_ids": positions + list(range(pad)),
        "segment_ids": segments + [0] * pad,
    }


def rows_of(view):
    batch = view.take(range(len(view)))
    assert all(values.dtype == np.int64 and values.flags.c_contiguous for values in batch.values())
    rows = [{field: values[i].tolist() for field, values in batch.items()} for i in range(len(view))]
    assert rows == [{field: values.tolist() for field, values in row.items()} for row in view]
    return rows


@pytest.mark.slow
@settings(max_examples=120)
@given(
    corpora,
    st.booleans(),
    st.integers(2, 60),
    st.integers(1, 9),
    st.integers(1, 12),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_chunks(fresh, masks, masked, shard_size, length, stride, pad, cross, targets):
    store, about = numbered(fresh(), masks, masked, shard_size)
    fields, flat, width = [field for field in FIELDS if targets or field != "targets"], list(about), length + targets
    starts = list(range(0, len(flat) - width + 1, stride))
    following = starts[-1] + stride if starts else 0
    if pad and following + targets < len(flat) and (not starts or starts[-1] + width < len(flat)):
        starts.append(following)
    options = {"fields": fields, "ignore_index": -1, "cross_documents": cross}
    if not starts:
        with pytest.raises(ss.ShardstoreError, match=f"has {len(flat)} tokens"):
            ss.Chunks(store, length, stride, "pad" if pad else "drop", **options)
        return
    expected = [naive_row(flat[start : start + width], about, length, cross=cross, whole=False) for start in starts]
    rows = rows_of(ss.Chunks(store, length, stride, "pad" if pad else "drop", **options))
    assert rows == [{field: row[field] for field in fields} for row in expected]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Cutting the documents")
@settings(max_examples=150)
@given(
    corpora,
    st.booleans(),
    st.integers(2, 60),
    st.integers(2, 14),
    st.sampled_from(["split", "truncate", "drop"]),
    st.booleans(),
)
def test_packed_and_padded(fresh, masks, masked, shard_size, length, overflow, pack):
    store, about = numbered(fresh(), masks, masked, shard_size)
    pieces, unscored = [], 0
    for ids in documents(store):
        cut = [ids[i : i + length] for i in range(0, len(ids), length)]
        if len(cut) > 1:
            cut = cut[: {"split": None, "truncate": 1, "drop": 0}[overflow]]
            kept = [piece for piece in cut if not store.reader.has_mask or any(about[token][1] for token in piece[1:])]
            unscored, cut = unscored + len(cut) - len(kept), kept
        pieces += cut
    kind = ss.Packed if pack else ss.Padded
    if not pieces:
        with pytest.raises(ss.ShardstoreError, match="Raise seq_len"):
            kind(store, length, overflow)
        return
    view = kind(store, length, overflow, fields=FIELDS, ignore_index=-1)
    found = []
    for row in rows_of(view):
        tokens = row["input_ids"][: sum(row["attention_mask"])]
        assert row == naive_row(tokens, about, length, cross=False, whole=True)
        found += [list(run) for _, run in itertools.groupby(tokens, lambda token: about[token][0])]
    assert (sorted(found) if pack else found) == pieces
    assert pack or len(view) == len(pieces)
    assert view.stats["dropped_tokens"] == len(about) - sum(map(len, pieces))
    assert view.stats["unscored_rows"] == unscored


@given(st.lists(st.integers(1, 20), min_size=1, max_size=60))
def test_best_fit_fills_rows_as_a_naive_loop_does(sizes):
    rooms = []
    for size in sorted(sizes, reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        rooms.remove(room) if room else None
        rooms.append((room or 20) - size)
    filled = np.bincount(packing.best_fit(np.array(sizes), 20), sizes)
    assert Counter(filled.tolist()) == Counter(20 - room for room in rooms)


def test_packing_ignores_shards_and_is_cached_outside_the_store(store, unsharded, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "PACKING_DOCUMENTS", 64)
    before, results = contents(store.path), []
    for name, one in (("a", store), ("b", unsharded)):
        monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / name))
        results.append(rows_of(ss.Packed(one, 128)))
    assert results[0] == results[1]
    assert contents(store.path) == before
    next(tmp_path.glob("b/packing/*/starts")).write_bytes(b"cut")
    assert rows_of(ss.Packed(store, 128)) == results[0]
    monkeypatch.setattr(packing, "best_fit", None)
    assert rows_of(ss.Packed(store, 128)) == results[0]


def test_a_cache_that_cannot_be_written_is_done_without(store, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / "file"))
    with pytest.warns(ss.ShardstoreWarning, match="SHARDSTORE_CACHE"):
        assert ss.Packed(store, 77, fields=["attention_mask"])[0]["attention_mask"].any()


def test_samples_for_calibration(store):
    view = ss.Padded(store, 64)
    first = ss.sample(view, 5)
    assert list(first) == ["input_ids", "attention_mask", "labels"]
    assert (
        first["input_ids"].tolist()
        == ss.sample(view, 5, format="tensor").tolist()
        == view.take(range(5))["input_ids"].tolist()
    )
    seeded = [ss.sample(view, 20, seed=seed, format="numpy", fields=["labels"]) for seed in (1, 1, 2)]
    assert seeded[0]["labels"].tolist() == seeded[1]["labels"].tolist() != seeded[2]["labels"].tolist()
    dataset = ss.sample(view, tokens=1000, seed=0, format="dataset")
    assert 1000 - 64 < np.sum(dataset["attention_mask"]) <= 1000
    with pytest.warns(ss.ShardstoreWarning, match="only 300 rows"):
        assert len(ss.sample(view, 301, format="tensor")) == 300


def test_mistakes_are_explained(store):
    for call, message in [
        (lambda: ss.Chunks(store.path, 8), "shardstore.open"),
        (lambda: ss.Chunks(store, 0), "seq_len"),
        (lambda: ss.Chunks(store, 8, fields=["input_id"]), "'input_ids'"),
        (lambda: ss.Chunks(store, 8).take([10**9]), "Rows run from 0"),
        (lambda: ss.Chunks(store, 8).take([0.5]), "whole numbers"),
        (lambda: ss.varlen(ss.Packed(store, 8).take([0])), "position_ids"),
    ]:
        with pytest.raises(ss.ShardstoreError, match=message):
            call()
