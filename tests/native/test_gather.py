"""The native gather, held to its NumPy twin."""

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import shardstore as ss
from shardstore import native
from shardstore.format.sums import BlockHasher, block_sums
from shardstore.ranges import offsets_of
from shardstore.read.rows import (
    ANNOUNCE,
    FIELDS,
    WITHOUT_AVX2,
    WRITE,
    Outputs,
    RowReader,
    RowShape,
    Runs,
    write_with_numpy,
)
from shardstore.read.stream import NativeShards

pytestmark = pytest.mark.skipif(not native.IS_COMPILED, reason="needs the extension")
SHAPE, PAD = RowShape(seq_len=37, ignore_index=-5), 7


def shards_of(ids, scored, sizes, header=0):
    """Every other shard has no mask, so `scored` is set there."""
    edges, files, masks = offsets_of(np.array(sizes)), [], []
    for number, (start, stop) in enumerate(zip(edges, edges[1:])):
        scored[start:stop] |= number % 2 == 1
        files.append(bytes(header) + ids[start:stop].tobytes())
        masks.append(np.packbits(scored[start:stop], bitorder="little"))
    layouts = np.array([[header, 8 * number, 0, 0, -(number % 2), 0, 0] for number in range(len(sizes))])
    return NativeShards(edges, layouts, ids.itemsize, files, masks, [], bytearray(), bytearray())


def gather(shards, runs, outputs, steps=WRITE, missing=None):
    reader, row_count = RowReader(shards, runs, PAD, None, None), runs.rows[-1] + 1
    return native.extension.gather((reader,), 0, row_count, outputs, SHAPE, steps, [] if missing is None else missing)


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
        return Outputs(*(np.full((4, SHAPE[0]), 99) if is_wanted else None for is_wanted in wanted))

    tokens = np.concatenate([np.arange(start, stop) for start, stop in zip(runs.starts, runs.stops)])
    write_with_numpy(ids[tokens], scored[tokens], runs, expected := outputs(), SHAPE, PAD)
    for steps in (WRITE, WRITE | ANNOUNCE | WITHOUT_AVX2):
        got = outputs()
        assert gather(shards, runs, got, steps)
        np.testing.assert_equal(got, expected)


@pytest.mark.parametrize(
    "runs",
    [
        ([0], [-1], [3]),
        ([0], [5], [4]),
        ([0], [45], [51]),
        ([2], [0], [1]),
        ([-2], [0], [1]),
        ([5, 0, 1], [0, 0, 0], [1, 1, 1]),
        ([0, 0], [0, 0], [30, 9]),
    ],
)
def test_a_run_out_of_range_is_refused(runs):
    shards = shards_of(np.zeros(50, "<u2"), np.ones(50, bool), [20, 30])
    with pytest.raises(ValueError, match="limits"):
        gather(shards, runs_of(*runs), Outputs(*[np.zeros((2, 37), int)] * 6))


def test_it_writes_nothing_from_a_file_that_is_short_unmapped_or_unchecked():
    shards = shards_of(np.ones(50, "<u2"), np.ones(50, bool), [20, 30])
    files, output, missing = shards.id_files, np.zeros((1, 37), int), []
    sums = list(map(block_sums, files))

    def gather_from(files, sums, checked):
        changed = shards._replace(id_files=files, sums_files=sums, checked_ids=checked)
        return gather(changed, runs_of([0], [10], [30]), Outputs(input_ids=output), missing=missing)

    assert not gather_from([None, None], sums, bytearray())
    assert missing == [(0, 0), (0, 1)]
    for bad_sums in (None, b"", sums[0]):
        assert not gather_from(files, [sums[0], bad_sums], bytearray(2))
    for arguments in (([files[0], files[1][:4]], sums, bytearray()), (files, sums, bytearray(1))):
        with pytest.raises(ValueError, match="limits"):
            gather_from(*arguments)
    assert not output[0, 10:].any()  # Those would be from the second file.
    checked = bytearray(2)
    assert gather_from(files, sums, checked)
    assert checked == b"\1\1"


def test_one_call_writes_some_rows_of_several_streams_each_with_its_own_padding():
    narrow = shards_of(np.full(50, 11, "<u2"), np.ones(50, bool), [50])
    wide = shards_of(np.full(50, 70_000, "<i4"), np.ones(50, bool), [50])
    readers = (
        RowReader(narrow, runs_of([0, 2, 3], [0, 0, 0], [9, 2, 9]), 1, None, None),
        RowReader(wide, runs_of([1, 4], [0, 0], [1, 9]), 2, None, None),
    )
    output = np.zeros((2, 37), int)
    assert native.extension.gather(readers, 1, 3, Outputs(input_ids=output), SHAPE, WRITE, [])
    assert output.tolist() == [[70_000] + [2] * 36, [11, 11] + [1] * 35]


def test_block_sums_are_those_of_xxhash_however_the_bytes_come():
    data = np.random.default_rng(0).bytes(9000)
    for size in [*range(100), 4095, 4096, 4097, 9000]:
        expected = [xxhash.xxh64_intdigest(data[:size][i : i + 4096]) % 2**32 for i in range(0, size, 4096)]
        parts = [data[: size // 3], data[size // 3 : size // 2], data[size // 2 : size]]
        assert np.frombuffer(BlockHasher(parts).sums("0"), "<u4").tolist() == expected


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


@pytest.mark.parametrize("seq_len", [7, 1001])
@pytest.mark.filterwarnings("ignore:Cutting the documents")
def test_a_batch_too_large_for_the_cache_has_the_rows_of_small_ones(store, tmp_path, seq_len):
    """The gather writes it with other instructions, which take whole cache lines."""
    random = np.random.default_rng(0)
    with ss.Writer(tmp_path, "bytes") as writer:
        for size in random.integers(1, 900, 30):
            writer.add_tokens(random.integers(3, 259, size), mask=random.random(size) < 0.7)
    for source in (store, ss.open(tmp_path)):
        view = ss.Packed(source, seq_len, fields=ss.Packed.FIELDS)
        indices = random.integers(len(view), size=150_000 // seq_len)
        small = [view.take(part) for part in np.array_split(indices, 4)]
        for field, values in view.take(indices).items():
            np.testing.assert_array_equal(values, np.concatenate([batch[field] for batch in small]))


def test_a_subclass_that_changes_the_rows_is_not_passed_by(store):
    class Zeros(ss.Chunks):
        def read(self, indices, epochs):
            return {field: rows * 0 for field, rows in super().read(indices, epochs).items()}

    for view in (Zeros(store, 8), ss.Mixture({"a": Zeros(store, 8)}, [1])):
        assert not next(iter(ss.Loader(view, 2, numpy=True)))["targets"].any()
