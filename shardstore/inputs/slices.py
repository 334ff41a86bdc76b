"""Cut a large input into slices that workers can read independently, where its format allows that."""

import dataclasses
from collections.abc import Callable
from itertools import pairwise

from shardstore.inputs.formats import datasets, detect
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import READ_BYTES
from shardstore.inputs.source import DATASET_KINDS, InputSlice, Source

MOST_HUB_SLICES = 256  # a worker on another machine asks the Hub about the dataset once for each
SizeAfter = Callable[[int], int]  # how large the next slice should be, after so many bytes of the input's text


def _bounds(size: int, size_after: SizeAfter) -> list[int]:
    """Return the offsets, from 0 to `size`, at which slices meet. A rest of up to half a slice joins the last one.

    >>> _bounds(9, lambda done: 4)
    [0, 4, 9]
    >>> _bounds(11, lambda done: 4)
    [0, 4, 8, 11]
    """
    bounds = [0]
    while size - bounds[-1] > 1.5 * size_after(bounds[-1]):
        bounds.append(bounds[-1] + size_after(bounds[-1]))
    return [*bounds, size]


def _byte_ranges(size: int, size_after: SizeAfter) -> list[InputSlice]:
    return [InputSlice("bytes", start, stop, size, stop - start) for start, stop in pairwise(_bounds(size, size_after))]


def _row_ranges(rows: int, size: int, size_after: SizeAfter) -> list[InputSlice]:
    """Cut a dataset into ranges of rows, as if all its rows had the same size."""
    firsts = sorted({offset * rows // size for offset in _bounds(size, size_after)})
    return [InputSlice("rows", start, stop, rows, (stop - start) * size // rows) for start, stop in pairwise(firsts)]


def _row_groups(path: str, size: int, size_after: SizeAfter) -> list[InputSlice]:
    """Cut a Parquet file into runs of whole row groups, by their uncompressed sizes."""
    import pyarrow as pa

    from shardstore.inputs.formats.arrow import open_parquet

    try:
        with pa.OSFile(path) as file:
            metadata = open_parquet(file).metadata
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        return []  # reading it will say what is wrong, under --on-error
    sizes = [metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups)]
    slices = []
    total = max(sum(sizes), 1)
    start = 0
    size_before = 0  # of the row groups before `start`
    slice_size = 0
    for stop, group_size in enumerate(sizes, 1):
        slice_size += group_size
        if slice_size >= size_after(size_before) or stop == len(sizes):
            slices.append(InputSlice("row groups", start, stop, len(sizes), size * slice_size // total))
            start = stop
            size_before += slice_size
            slice_size = 0
    return slices


def _slices_of_dataset(source: Source, options: ReadOptions, size_after: SizeAfter) -> list[InputSlice]:
    dataset = datasets.dataset_of(source, options.dataset_config)
    if source.kind == "hub":  # The caller's own stream may be shuffled or cut short, so its shards aren't its order.
        count = min(dataset.num_shards, MOST_HUB_SLICES)
        return [InputSlice("shards", number, number + 1, count, None) for number in range(count)]
    if not source.size or source.version is None:
        return []
    return _row_ranges(len(dataset), source.size, size_after)


def _slices_of_file(source: Source, options: ReadOptions, size_after: SizeAfter) -> list[InputSlice]:
    if source.kind != "file" or not source.size or source.is_source_file:
        return []
    with open(source.path, "rb") as file:
        head = file.read(READ_BYTES)
    if head.startswith(b"PAR1"):
        return _row_groups(source.path, source.size, size_after)
    return _byte_ranges(source.size, size_after) if detect.is_plain_jsonl(head, source.path, options) else []


def cut_into_slices(source: Source, options: ReadOptions, size_after: SizeAfter) -> list[Source]:
    """Return a source for each slice, in order, or just `source` if it can't be cut."""
    if source.kind == "store":
        slices = _row_ranges(len(source.dataset), source.size or 1, size_after)
    else:
        cut = _slices_of_dataset if source.kind in DATASET_KINDS else _slices_of_file
        slices = cut(source, options, size_after)
    if len(slices) <= 1:
        return [source]
    return [dataclasses.replace(source, input_slice=input_slice) for input_slice in slices]
