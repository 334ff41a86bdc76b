"""The native gather, held to its NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardstore as ss
from shardstore import native
from shardstore.read.rows import FIELDS, Runs, write_with_numpy
from shardstore.texts import offsets_of

pytestmark = pytest.mark.skipif(not native.IS_COMPILED, reason="needs the extension")
SHAPE = (37, 7, -5)


def shards_of(ids, scored, sizes, header=0):
    """Every other shard has no mask, so `scored` is set there."""
    edges, files, masks = offsets_of(np.array(sizes)), [], []
    for number, (start, stop) in enumerate(zip(edges, edges[1:])):
        scored[start:stop] |= number % 2 == 1
        files.append(bytes(header) + ids[start:stop].tobytes())
        masks.append(np.packbits(scored[start:stop], bitorder="little"))
    layouts = np.array([[header, 0, -(number % 2)] for number in range(len(sizes))])
    return edges, layouts, ids.itemsize, files, b"", masks, b""


def runs_of(rows, starts, stops):
    return Runs(np.array(rows), np.array(starts), np.array(stops), np.zeros(len(rows), bool))


@settings(max_examples=300)
@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=6),
    st.sampled_from(["<u2", "<i4", "<i8"]),
    st.lists(st.booleans(), min_size=6, max_size=6),
    st.integers(0, 2**32),
)
def test_it_writes_what_numpy_does(sizes, dtype, wanted, seed):
    random, sizes = np.random.default_rng(seed), [*sizes, 40]
    ids, scored = random.integers(0, 65536, sum(sizes)).astype(dtype), random.random(sum(sizes)) < 0.7
    shards = shards_of(ids, scored, sizes, header=int(random.integers(4)))
    rows, lengths = [], []
    for row in range(4):
        size = random.choice([1, 36, 37, 38, random.integers(1, 38)])
        own = np.diff([0, *sorted(random.integers(0, size + 1, random.integers(3))), size])
        rows, lengths = [*rows, *[row] * len(own)], [*lengths, *own]
    starts = random.integers(0, len(ids) - np.array(lengths) + 1)
    runs = Runs(np.array(rows), starts, starts + lengths, random.random(len(rows)) < 0.5)

    def outputs():
        return [np.full((4, SHAPE[0]), 99) if is_wanted else None for is_wanted in wanted]

    tokens = np.concatenate([np.arange(start, stop) for start, stop in zip(runs.starts, runs.stops)])
    write_with_numpy(ids[tokens], scored[tokens], runs, expected := outputs(), SHAPE)
    for portable in (False, True):
        got = outputs()
        assert native.extension.gather(shards, runs, 0, len(rows), 0, got, SHAPE, portable)
        np.testing.assert_equal(got, expected)


@pytest.mark.parametrize(
    "runs",
    [
        ([0], [-1], [3]),
        ([0], [5], [4]),
        ([0], [45], [51]),
        ([2], [0], [1]),
        ([-1], [0], [1]),
        ([0, 0], [0, 0], [30, 9]),
    ],
)
def test_a_run_out_of_range_is_refused(runs):
    shards = shards_of(np.zeros(50, "<u2"), np.ones(50, bool), [20, 30])
    with pytest.raises(ValueError, match="limits"):
        native.extension.gather(shards, runs_of(*runs), 0, len(runs[0]), 0, [np.zeros((2, 37), int)] * 6, SHAPE)


def test_it_writes_nothing_from_a_file_that_is_short_unmapped_or_unchecked():
    edges, layouts, size, files, _, masks, _ = shards_of(np.ones(50, "<u2"), np.ones(50, bool), [20, 30])
    output = np.zeros((1, 37), int)

    def gather(files, checked):
        shards = (edges, layouts, size, files, checked, masks, b"")
        return native.extension.gather(shards, runs_of([0], [10], [30]), 0, 1, 0, [output, *[None] * 5], SHAPE)

    assert not gather([files[0], None], b"")
    assert not gather(files, b"\0")
    with pytest.raises(ValueError, match="limits"):
        gather([files[0], files[1][:4]], b"")
    assert not output.any()
    assert gather(files, b"\1")


def test_every_way_of_reading_gives_the_same_batches(tmp_path, monkeypatch):
    with ss.Writer(tmp_path, "bytes", shard_size=300) as writer:
        for size in range(1, 60):
            writer.add_tokens(range(3, 3 + size), mask=[i % 5 > 0 or size == 1 for i in range(size)])

    def batches(**options):
        store = ss.open(tmp_path, **options)
        views = {"a": ss.Chunks(store, 64, tail="pad", fields=FIELDS), "b": ss.Packed(store, 64, fields=FIELDS)}
        return list(ss.Loader(ss.Mixture(views, [1, 2]), 5, tail="pad", numpy=True))

    expected = batches()
    np.testing.assert_equal(batches(io="pread"), expected)
    np.testing.assert_equal(batches(check=False), expected)
    monkeypatch.setattr(native, "IS_COMPILED", False)
    np.testing.assert_equal(batches(), expected)


def test_a_subclass_that_changes_the_rows_is_not_passed_by(store):
    class Zeros(ss.Chunks):
        def read(self, indices, epochs):
            return {field: rows * 0 for field, rows in super().read(indices, epochs).items()}

    for view in (Zeros(store, 8), ss.Mixture({"a": Zeros(store, 8)}, [1])):
        assert not next(iter(ss.Loader(view, 2, numpy=True)))["targets"].any()
