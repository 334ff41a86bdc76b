"""`copy`: move a store between folders and buckets, shard by shard. Each is checked on its way."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import BuildError, OptionError, StoreError
from shardstore.format.index import DTYPES, INDEX, Index, MetadataFiles, Shard
from shardstore.format.metadata import (
    metadata_file_faults,
    metadata_list_bytes,
    read_metadata_file,
    with_metadata_files,
)
from shardstore.format.seekable import FrameWriter
from shardstore.format.serialize import checksum
from shardstore.format.stored import hash_files, matches_checksums, read_history, read_if_there, read_index, read_listed
from shardstore.format.sums import SUMS
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.storage.disk import scratch_name, sync_file, write_atomically
from shardstore.storage.url import Url, address_of
from shardstore.workers.progress import Bar
from shardstore.write.bucket import folder_at
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit
from shardstore.write.metadata import read_columns
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, history_bytes, leftovers

WORKERS = 8


class _Copier:
    """Copies shards from `source` into `folder`. Several threads may call `copy` at once."""

    def __init__(
        self, source: Storage, folder: Folder, itemsize: int, compress: str | None, old: Index | None, *, mends: bool
    ) -> None:
        self.source = source
        self.folder = folder
        self.itemsize = itemsize
        self.compress = compress
        self.mends = mends  # whether to read the files that the destination has, and replace any that is damaged
        self.zstd_sizes = {shard.file("bin"): shard.zstd_size for shard in old.shards()} if old else {}
        self.has_copied = False

    def _finished(self, shard: Shard) -> Shard | None:
        """Return the shard as the destination holds it, if an earlier run copied it. Otherwise return None.

        The sizes tell, because a file arrives whole or not at all, and the .sums comes last.
        """
        target = self.folder.storage
        try:
            shard = dataclasses.replace(shard, zstd_size=shard.zstd_size and target.size(shard.file("bin")))
        except FileNotFoundError:
            return None
        for extension in (SUMS, *shard.checksums):
            if target.size_fault(shard.file(extension), shard.size(extension, self.itemsize)):
                return None
        is_resized = self.zstd_sizes.get(shard.file("bin"), shard.zstd_size) != shard.zstd_size
        if is_resized or (self.mends and not matches_checksums(target, shard, self.itemsize)):
            return None
        return shard

    def _download(self, shard: Shard, drafts: dict[str, Path], compresses: bool) -> None:
        """Write the shard's files to `drafts`, and raise if one doesn't match its checksum.

        The drafts lie in the scratch folder, so a kill leaves none in the store.
        """
        files = {extension: draft.open("wb") for extension, draft in drafts.items()}
        try:
            frames = FrameWriter(files["bin"]) if compresses else None
            writers: dict[str, Any] = files | ({"bin": frames} if frames else {})
            checksums, sums = hash_files(self.source, shard, self.itemsize, writers)
            files[SUMS].write(sums)
            if frames:
                frames.finish()
            for file in files.values():
                sync_file(file)
        except FileNotFoundError as error:
            raise StoreError(f"{error.filename} is missing. Restore it first.") from None
        finally:
            for file in files.values():
                file.close()
        for extension, expected in shard.checksums.items():
            if checksums[extension] != expected:
                raise StoreError(f"{self.source.locate(shard.file(extension))} doesn't match its checksum. Restore it.")

    def _copy_metadata_files(self, shard: Shard) -> None:
        target = self.folder.storage
        is_damaged = self.mends and metadata_file_faults(target, shard)
        for name in shard.metadata_files():
            if is_damaged or not target.exists(name):  # Its name holds its checksum.
                self.has_copied = True
                draft = scratch_name(self.folder.scratch / "metadata")
                write_atomically(draft, read_metadata_file(self.source, name))
                target.put(draft, name)

    def copy(self, shard: Shard) -> Shard:
        """Copy one shard unless it is there already, and return its entry for the new index."""
        compresses = shard.zstd_size is not None if self.compress is None else self.compress == "zstd"
        copied = dataclasses.replace(shard, zstd_size=1 if compresses else None)  # Its size isn't known yet.
        self._copy_metadata_files(shard)
        if finished := self._finished(copied):
            return finished
        self.has_copied = True
        drafts = {extension: scratch_name(self.folder.scratch / extension) for extension in (*shard.checksums, SUMS)}
        try:
            self._download(shard, drafts, compresses)
            copied.zstd_size = drafts["bin"].stat().st_size if compresses else None
            for extension, draft in drafts.items():
                self.folder.storage.put(draft, copied.file(extension))
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
        return copied


def _copy_shards(copier: _Copier, index: Index, workers: int, progress: bool) -> Index:
    """Copy all the shards, `workers` at a time, and return the new index."""
    bar = Bar("Copying", copier.itemsize * sum(split.tokens for split in index.splits.values()), progress)
    pool = ThreadPoolExecutor(workers)
    bytes_done = 0
    splits = {}
    try:
        for name, split in index.splits.items():
            splits[name] = dataclasses.replace(split, shards=[])
            for shard in pool.map(copier.copy, split.shards):
                splits[name].shards.append(shard)
                bytes_done += copier.itemsize * shard.tokens
                bar.show(bytes_done)
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()
    return dataclasses.replace(index, splits=splits)


def _has_same_data(old: Index, new: Index) -> bool:
    def described(index: Index) -> Any:
        return index.files, [(shard.path, shard.checksums) for shard in index.shards()]

    return described(old) == described(new)


def _lost_by_copying(old: Index, new: Index, source: Storage, target: Storage) -> str | None:
    """Name something that the destination knows of its documents, and that the source doesn't, or knows otherwise."""
    for there, here in zip(old.shards(), new.shards()):
        had, has = there.metadata or MetadataFiles(), here.metadata or MetadataFiles()
        if had.origins and (had.origins, had.lines_before) != (has.origins, has.lines_before):
            return "origins"
        if had.columns and had.columns != has.columns:
            old_table, new_table = read_columns(target, there), read_columns(source, here)
            for name in old_table.column_names:
                if new_table is None or name not in new_table.column_names or not _are_same(old_table, new_table, name):
                    return f"values in the column {name!r}"
    return None


def _are_same(one: Any, other: Any, name: str) -> bool:
    """Compare a column of two tables. `equals` alone would take a NaN for a difference."""
    return one[name].equals(other[name]) or repr(one[name].to_pylist()) == repr(other[name].to_pylist())


def _has_files_of(target: Storage, old: Index, new: Index) -> bool:
    """Return whether the destination already lists the same metadata, and has the tokenizer's files whole."""
    are_whole = all(checksum(read_if_there(target, name) or b"") == digest for name, digest in new.files.items())
    return are_whole and metadata_list_bytes(old) == metadata_list_bytes(new)


def copy(
    source: Any,
    destination: Any,
    *,
    compress: Literal["zstd", "none"] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Copy a store to another folder or bucket. If the copy is interrupted, call this again to resume it.

    `compress` changes how the shards are stored; by default they stay as they are. `storage_options` serve whichever
    side is a URL. `workers` shards are on their way at once, each through the local disk. With `overwrite`, the files
    that the destination has already are checked, and any that is damaged is replaced.
    """
    check_choice("compress", compress, (None, "zstd", "none"))
    overwrite = check_flag("overwrite", overwrite)
    workers = check_int("workers", WORKERS if workers is None else workers)
    storage = storage_at(source, storage_options)
    folder = folder_at(address_of(destination, storage_options))
    if storage.root == folder.path and not isinstance(folder.path, Url):
        raise OptionError(f"{folder.path} is both the source and the destination. Copy it to another place.")
    index = with_metadata_files(read_index(storage), storage)
    history = read_history(storage)
    transaction = Transaction(folder, index, append=False, overwrite=overwrite)
    with folder.locked(), folder.wrapping_os_errors():
        transaction.recover()
        old = transaction.check_room()
        transaction.check_no_unfinished_build()
        had_files = False
        if old and _has_same_data(old, index):
            if not overwrite and (lost := _lost_by_copying(old, index, storage, folder.storage)):
                raise BuildError(f"{folder.path} has {lost} that {storage.root} lacks. To lose them, give --overwrite.")
            had_files = _has_files_of(folder.storage, old, index)
        else:
            transaction.check_free()
        transaction.begin({name: read_listed(storage, name, digest) for name, digest in index.files.items()})
        copier = _Copier(storage, folder, DTYPES[index.dtype].itemsize, compress, old, mends=overwrite)
        new = _copy_shards(copier, index, workers, progress)

        index_bytes = storage.read(INDEX) if new == index == read_index(storage) else new.to_bytes()
        build_bytes = history_bytes(history, index_bytes)
        folder.commit(Commit(new, index_bytes, build_bytes, [], has_new_files=True, deletions=leftovers(old, new)))
    return Summary(folder.path, totals(new.splits), repeated=had_files and not copier.has_copied)
