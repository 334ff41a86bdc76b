"""Turn finished shards into a store, at one stroke.

Every step is first written to a journal, and each can be done twice. So whoever next holds the folder completes a
commit that was cut off. Readers see the old store until index.json is replaced, and the new one from then on.
"""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from shardstore.errors import BuildError, StoreError, differences, listing
from shardstore.format.files import checksum, json_bytes, npy_bytes, read_json, sync_folder, write_atomically
from shardstore.format.fingerprint import join_splits
from shardstore.format.index import (
    BUILD,
    INDEX,
    TOKEN_BYTES,
    Framing,
    Index,
    Split,
    TokenizerEntry,
    dtype_for,
    read_history,
    read_index,
)
from shardstore.tokenizer.base import Tokenizer
from shardstore.write.folder import Folder


def describe(
    tokenizer: Tokenizer, prefix: list[int], suffix: list[int], sentences: bool
) -> tuple[Index, dict[str, bytes]]:
    """An index with no splits yet, and the files that it lists."""
    files = tokenizer.files() | {TOKEN_BYTES: npy_bytes(tokenizer.token_bytes.astype("<i4"))}
    entry = TokenizerEntry(tokenizer.kind, tokenizer.fingerprint, dict(sorted(tokenizer.special_ids.items())))
    sums = {name: checksum(data) for name, data in sorted(files.items())}
    size = tokenizer.vocab_size
    return Index(dtype_for(size), size, entry, Framing(prefix, suffix), sentences, sums), files


def stage(folder: Folder, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        write_atomically(folder.work / name, data)


def already_there(folder: Folder) -> BuildError:
    return BuildError(f"{folder.path} already holds a store. Add to it with --append, or replace it with --overwrite.")


def _old_index(folder: Folder, overwrite: bool) -> Index | None:
    try:
        return read_index(folder.path) if folder.has_store() else None
    except StoreError as error:
        mend = "Which files are the store's can't be told, so remove them yourself, or choose another folder."
        raise BuildError(f"{error}\n{mend}" if overwrite else str(error)) from None


def check_room(folder: Folder, index: Index, *, append: bool, overwrite: bool) -> Index | None:
    """Refuse a commit that would mix unlike data or replace someone else's file. Return the store that is there."""
    old = _old_index(folder, overwrite)
    if old and append and old.layout() != index.layout():
        raise BuildError(
            f"Can't append to {folder.path}, because it was built another way:\n"
            f"{differences(old.layout(), index.layout(), ('the store has', 'this build has'))}\n"
            "Use the store's tokenizer and framing, or build a second store."
        )
    ours = {*old.files, BUILD} if old else set()
    names = [] if old and append else [*index.files, BUILD]
    if foreign := [name for name in names if name not in ours and os.path.lexists(folder.path / name)]:
        raise BuildError(
            f"{folder.path} holds {listing(foreign)}, which a store would replace. Move that, or choose another folder."
        )
    return old


def _numbered(name: str, split: Split, first: int, moves: list[list[str]]) -> Split:
    shards = []
    for number, staged in enumerate(split.shards, first):
        shard = dataclasses.replace(staged, path=f"{name}/{number:08d}-{staged.path.rpartition('-')[2]}")
        moves += [[f"shards/{staged.file(extension)}", shard.file(extension)] for extension in shard.checksums]
        shards.append(shard)
    return dataclasses.replace(split, shards=shards)


def commit(
    folder: Folder, index: Index, added: dict[str, Split], record: dict[str, Any], *, append: bool, overwrite: bool
) -> Index:
    """Publish the shards in `added`, which stand in the work folder with `index`'s files. `record` joins build.json."""
    old = check_room(folder, index, append=append, overwrite=overwrite)
    if old and not (append or overwrite):
        raise already_there(folder)
    base = old if old and append else index
    splits = dict(base.splits)
    before: list[list[str]] = []
    for name, split in added.items():
        earlier = splits.get(name, Split())
        splits[name] = join_splits([earlier, _numbered(name, split, len(earlier.shards), before)])
    size = max(base.vocab_size, index.vocab_size)  # they differ only where no tokenizer is recorded
    new = dataclasses.replace(base, vocab_size=size, splits=dict(sorted(splits.items())))
    waiting = {} if base is old else {name: f"{name}.{digest}" for name, digest in new.files.items()}
    data = new.to_bytes()
    builds = [*(read_history(folder.path) if base is old else []), record | {"index": checksum(data)}]
    stage(folder, {INDEX: data, BUILD: json_bytes({"builds": builds})})
    journal = {
        "before": before + [list(pair) for pair in waiting.items()],
        "after": [[temporary, name] for name, temporary in waiting.items()],
        "retire": sorted(old.paths() - new.paths()) if old else [],
    }
    sync_folder(folder.shards)
    write_atomically(folder.journal, json_bytes(journal))
    sync_folder(folder.work)
    complete(folder)
    return new


def _move(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except FileNotFoundError:
        if not target.exists():  # else it was moved before a crash
            raise


def complete(folder: Folder) -> bool:
    """Carry out the journal, if there is one."""
    journal = read_json(folder.journal)
    if journal is None:
        return False
    if (folder.work / INDEX).exists():
        parents = {(folder.path / target).parent for _, target in journal["before"]}
        for parent in parents:
            parent.mkdir(exist_ok=True)
        for source, target in journal["before"]:
            _move(folder.work / source, folder.path / target)
        for parent in parents:
            sync_folder(parent)
        _move(folder.work / BUILD, folder.path / BUILD)
        _move(folder.work / INDEX, folder.path / INDEX)
        sync_folder(folder.path)
    for source, target in journal["after"]:
        _move(folder.path / source, folder.path / target)
    for name in journal["retire"]:
        (folder.path / name).unlink(missing_ok=True)
    for parent in {(folder.path / name).parent for name in journal["retire"]}:
        with contextlib.suppress(OSError):
            parent.rmdir()  # only if it is empty
    folder.discard()
    return True


def begin_alone(
    folder: Folder, index: Index, files: dict[str, bytes], *, append: bool, overwrite: bool
) -> Index | None:
    """Make a locked folder ready for a writer that has no plan to resume. Return the store that is there."""
    complete(folder)
    old = check_room(folder, index, append=append, overwrite=overwrite)
    if old and not (append or overwrite):
        raise already_there(folder)
    if folder.has_work() and not overwrite:
        raise BuildError(f"{folder.path} holds an unfinished build. Finish it, or remove {folder.work}.")
    folder.begin()
    stage(folder, files)
    return old
