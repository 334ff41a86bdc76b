"""`Transaction`: how `build`, `Writer` and `convert` all begin and end."""

import copy
import dataclasses
import logging
from typing import Any

from shardstore import __version__
from shardstore.errors import BuildError, StoreError
from shardstore.format.fingerprint import join_splits
from shardstore.format.index import (
    BUILD,
    DTYPES,
    METADATA_LIST,
    TOKEN_BYTES,
    Framing,
    Index,
    Split,
    TokenizerEntry,
    dtype_for,
)
from shardstore.format.metadata import with_metadata_files
from shardstore.format.serialize import checksum, json_bytes, npy_bytes
from shardstore.format.stored import check_sizes, read_history, read_index
from shardstore.format.sums import SUMS
from shardstore.tokenizer.base import Tokenizer
from shardstore.wording import differences, join_names
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit
from shardstore.write.metadata import align_columns, moves_of_new_columns
from shardstore.write.summary import Summary

log = logging.getLogger(__name__)


def describe_store(tokenizer: Tokenizer, framing: Framing, sentences: bool) -> tuple[Index, dict[str, bytes]]:
    """Return an index with no splits yet, and the files that it lists: the tokenizer's and the byte table."""
    files = tokenizer.files() | {TOKEN_BYTES: npy_bytes(tokenizer.token_bytes.astype("<i4"))}
    entry = TokenizerEntry(tokenizer.kind, tokenizer.fingerprint, dict(sorted(tokenizer.special_ids.items())))
    checksums = {name: checksum(data) for name, data in sorted(files.items())}
    index = Index(dtype_for(tokenizer.vocab_size), tokenizer.vocab_size, entry, framing, sentences, checksums)
    return index, files


def already_there(folder: Folder) -> BuildError:
    return BuildError(f"{folder.path} already holds a store. Add to it with --append, or replace it with --overwrite.")


def unfinished_build(folder: Folder) -> BuildError:
    return BuildError(f"{folder.path} holds an unfinished build. Finish it, or remove {folder.work}.")


def summary_of(folder: Folder, record: dict[str, Any]) -> Summary:
    """Return the summary of a build that the store has already. Raise if a shard has gone missing since."""
    index = read_index(folder.storage)
    check_sizes(folder.storage, index.shards(), DTYPES[index.dtype].itemsize)
    return Summary(folder.path, **record["summary"], repeated=True, markers=record.get("markers", ""))


def history_bytes(history: list[dict[str, Any]], index_bytes: bytes) -> bytes:
    """Return the build.json for a store whose index changes without a new build. It names the index that it is of."""
    builds = [*history[:-1], history[-1] | {"index": checksum(index_bytes)}] if history else []
    return json_bytes({"builds": builds})


def leftovers(old: Index | None, new: Index) -> list[str]:
    """Return the files of the old store that the new one doesn't use."""
    return sorted({METADATA_LIST, *old.paths()} - new.paths()) if old else []


class Transaction:
    """One write to a folder, which the caller has locked. `index` describes the new data, and has no splits yet.

    Call `recover`, `check_room` and `begin`. Write shards into `folder.shards`, and then call `commit`.
    """

    def __init__(self, folder: Folder, index: Index, *, append: bool, overwrite: bool) -> None:
        self.folder = folder
        self.index = index
        self.append = append
        self.overwrite = overwrite

    def recover(self) -> dict[str, Any] | None:
        """Complete a commit that was cut off. If there was one, return its record."""
        if not self.folder.recover():
            return None
        log.info("Completed a commit in %s that was cut off.", self.folder.path)
        history = read_history(self.folder.storage)
        return history[-1] if history else {}

    def summary_of(self, record: dict[str, Any]) -> Summary:
        return summary_of(self.folder, record)

    def _with_metadata_files(self, old: Index) -> Index:
        """Return `old` with its metadata files. An overwrite goes ahead even if their list is damaged."""
        try:
            return with_metadata_files(old, self.folder.storage)
        except StoreError:
            if self.overwrite:
                return old
            raise

    def _old_index(self) -> Index | None:
        try:
            return self._with_metadata_files(read_index(self.folder.storage)) if self.folder.has_store() else None
        except StoreError as error:
            fix = "Which files are the store's can't be told, so remove them yourself, or choose another folder."
            raise BuildError(f"{error} {fix}" if self.overwrite else str(error)) from None

    def check_room(self) -> Index | None:
        """Refuse to mix unlike data, or to replace someone else's file. Return the present index, if any."""
        old = self._old_index()
        path = self.folder.path
        if old and self.append:
            if old.layout() != self.index.layout():
                raise BuildError(
                    f"Can't append to {path}, because it was built another way:",
                    *differences(old.layout(), self.index.layout(), ("the store has", "this build has")),
                    "Use the store's tokenizer and framing, or build a second store.",
                )
            return old
        old_names = {*old.files, BUILD, METADATA_LIST} if old else set()
        replaced = {*self.index.files, BUILD, METADATA_LIST} - old_names
        if foreign := sorted(name for name in replaced if self.folder.holds(name)):
            raise BuildError(
                f"{path} holds {join_names(foreign)}, which a store would replace. Move that, or choose another folder."
            )
        return old

    def check_free(self) -> None:
        """Refuse what `check_room` does, and also a store that the caller didn't ask to change."""
        if self.check_room() and not (self.append or self.overwrite):
            raise already_there(self.folder)

    def check_no_unfinished_build(self) -> None:
        """Refuse to discard the finished work of a build, unless the caller asked to overwrite."""
        if self.folder.has_work() and not self.overwrite:
            raise unfinished_build(self.folder)

    def begin(self, files: dict[str, bytes]) -> None:
        """Start with an empty work folder. `files` are those that the index lists."""
        self.folder.begin()
        self.stage(files)

    def stage(self, files: dict[str, bytes]) -> None:
        """Put the files that the index lists where they wait for the commit."""
        for name, data in files.items():
            self.folder.write(self.folder.staged(name, checksum(data)), data)

    def _new_index(self, base: Index, added: dict[str, Split]) -> tuple[Index, list[list[str]]]:
        """Return `base` with the added shards under their final names, and the moves that put them there."""
        splits = dict(base.splits)
        moves = []
        for name, split in added.items():
            earlier = splits.get(name, Split())
            shards = []
            for position, staged in enumerate(split.shards, len(earlier.shards)):
                shard, shard_moves = self.folder.final_shard(name, earlier.shards, position, staged)
                shard = dataclasses.replace(shard)
                shard.record_files(SUMS)
                shards.append(shard)
                moves += shard_moves
            splits[name] = join_splits([earlier, dataclasses.replace(split, shards=shards)])
        vocab_size = max(base.vocab_size, self.index.vocab_size)  # They differ only where no tokenizer is recorded.
        return dataclasses.replace(base, vocab_size=vocab_size, splits=dict(sorted(splits.items()))), moves

    def commit(
        self, added: dict[str, Split], summary: Summary, record: dict[str, Any], versions: dict[str, str] | None = None
    ) -> None:
        """Publish the shards in `added`. `record` joins build.json, with the summary and the libraries' `versions`."""
        folder = self.folder
        old = self.check_room()
        if old and not (self.append or self.overwrite):
            folder.discard()
            raise already_there(folder)
        kept = old if self.append else None
        base = copy.deepcopy(kept or self.index)
        for name, split in added.items():
            align_columns(folder, split.shards, base.splits.get(name, Split()).shards)
        new, moves = self._new_index(base, added)
        moves += moves_of_new_columns(base, kept.paths() if kept else set())
        index_bytes = new.to_bytes()
        versions = {"shardstore": __version__} | (versions or {})
        record = record | {"versions": versions, "summary": summary.to_json(), "index": checksum(index_bytes)}
        if summary.markers:
            record["markers"] = summary.markers
        if kept:  # With this, a loader state from before the append can be recognized.
            record["appended_to"] = {
                name: {"fingerprint": split.fingerprint, "tokens": split.tokens, "documents": split.documents}
                for name, split in kept.splits.items()
            }
        history = read_history(folder.storage) if kept else []
        build_bytes = json_bytes({"builds": [*history, record]})
        deletions = leftovers(old, new)
        folder.commit(Commit(new, index_bytes, build_bytes, moves, has_new_files=not kept, deletions=deletions))
        log.info("Committed %d tokens to %s.", summary.tokens, folder.path)
