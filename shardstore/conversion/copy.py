"""`copy`: move a store between folders and buckets, shard by shard. Each is checked on its way."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import OptionError, StoreError
from shardstore.format.index import DTYPES, INDEX, Index, Shard
from shardstore.format.metadata import read_metadata_file, with_metadata_files
from shardstore.format.seekable import FrameWriter
from shardstore.format.serialize import checksum, json_bytes
from shardstore.format.stored import hash_files, read_history, read_index, read_listed
from shardstore.format.sums import SUMS
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.storage.disk import scratch_name, sync_file, write_atomically
from shardstore.storage.url import Url, address_of
from shardstore.workers.progress import Bar
from shardstore.write.bucket import folder_at
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, leftovers

WORKERS = 8


class _Copier:
    """Copies shards from `source` into `folder`. Several threads may call `copy` at once."""

    def __init__(self, source: Storage, folder: Folder, itemsize: int, compress: str | None) -> None:
        self.source = source
        self.folder = folder
        self.itemsize = itemsize
        self.compress = compress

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
        for name in shard.metadata_files():
            if not self.folder.storage.exists(name):  # Its name holds its checksum.
                draft = scratch_name(self.folder.scratch / "metadata")
                write_atomically(draft, read_metadata_file(self.source, name))
                self.folder.storage.put(draft, name)

    def copy(self, shard: Shard) -> Shard:
        """Copy one shard unless it is there already, and return its entry for the new index."""
        compresses = shard.zstd_size is not None if self.compress is None else self.compress == "zstd"
        copied = dataclasses.replace(shard, zstd_size=1 if compresses else None)  # Its size isn't known yet.
        self._copy_metadata_files(shard)
        if finished := self._finished(copied):
            return finished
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
    side is a URL. `workers` shards are on their way at once, each through the local disk.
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
        if not (old and _has_same_data(old, index)):
            transaction.check_free()
        transaction.begin({name: read_listed(storage, name, digest) for name, digest in index.files.items()})
        copier = _Copier(storage, folder, DTYPES[index.dtype].itemsize, compress)
        new = _copy_shards(copier, index, workers, progress)

        index_bytes = storage.read(INDEX) if new == index == read_index(storage) else new.to_bytes()
        if history:  # build.json names the index that it belongs to.
            history[-1]["index"] = checksum(index_bytes)
        deletions = leftovers(old, new)
        build_bytes = json_bytes({"builds": history})
        folder.commit(Commit(new, index_bytes, build_bytes, moves=[], has_new_files=True, deletions=deletions))
    return Summary(folder.path, totals(new.splits), repeated=new == old)
