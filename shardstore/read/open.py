"""`open`: a store's split, or the token files of another tool, in place."""

import dataclasses
import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import OptionError, StoreError, warn
from shardstore.format.foreign import TOKEN_FILES, TokenFile, identify, is_olmo_mask
from shardstore.format.index import INDEX, SHARD_NAME, TOKEN_BYTES, Framing, Index, Split, TokenizerEntry
from shardstore.format.stored import is_store, read_index
from shardstore.inputs.find.names import SPLIT_WORDS, splits_of
from shardstore.read.split import Contents, own_contents
from shardstore.read.store import Store
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.wording import join_names

_EVERYDAY_WORDS = ("training", "testing", "evaluation")  # as in software_testing.bin
_SAMPLE = 4096


def _warn_if_contradicted(contents: Contents, dtype: np.dtype | None, framing: Framing) -> None:
    recorded = contents.index.framing
    if dtype is not None and dtype != contents.dtype:
        warn(f"{contents.path} records that its ids are {contents.dtype}, so dtype={dtype} is ignored.")
    if framing.prefix not in ([], recorded.prefix) or framing.suffix not in ([], recorded.suffix):
        warn(
            f"{contents.path} records its own documents, with the ids {recorded.prefix} before each and "
            f"{recorded.suffix} after. So bos_id and eos_id are ignored."
        )


def _natural(path: str) -> list[Any]:
    """Return a key that sorts shard_2 before shard_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _check_not_a_stores_shards(folder: Path, listed: list[str]) -> None:
    """Refuse a store's shards that lack their index. They would open as Megatron's files, even if some are lost."""
    if (
        any(SHARD_NAME.search(file) or file.endswith(".sums") for file in listed)
        and not (folder.parent / INDEX).exists()
    ):
        raise StoreError(
            f"{folder} holds a store's shards, but not its {INDEX}. Open the store's own folder, or finish copying it. "
            "To read just these files, name them with a glob such as 'train/*.bin'."
        )


def _split_named_in(name: str) -> str | None:
    """Return the split of the name's last split word. An everyday word alone isn't proof enough."""
    words = [word for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_WORDS and word not in _EVERYDAY_WORDS]
    if not words:
        return None
    return "validation" if words[-1] == "eval" else SPLIT_WORDS[words[-1]]  # Trainers validate on an eval.bin.


def _by_split(files: list[str], root: str) -> dict[str, list[str]]:
    """Sort token files into splits by their paths below `root`. A file that is named in no split counts as train.

    An everyday word counts where it would in a build, which is beside files that are named as train.
    """
    names = [os.path.relpath(file, root) for file in files]
    splits_in_a_build = splits_of(names, "train") or [None] * len(names)
    by_split: dict[str, list[str]] = {}
    for file, name, split_in_a_build in zip(files, names, splits_in_a_build):
        split = _split_named_in(name) or split_in_a_build or "train"
        by_split.setdefault("val" if split == "validation" else split, []).append(file)
    return by_split


def _token_files(path: Path) -> dict[str, list[str]]:
    """Find another tool's token files at `path`, which is a file, a folder or a glob, and return them by split."""
    name, is_folder, is_file = str(path), path.is_dir(), path.is_file()
    if is_folder:
        root, listed = name, glob.glob(glob.escape(name) + "/**/*", recursive=True)
    elif is_file and path.suffix != ".idx":
        root, listed = str(path.parent), [name]
    elif is_file or os.path.isfile(name + ".bin"):  # Megatron's index, or its prefix
        root, listed = str(path.parent), [name.removesuffix(".idx") + ".bin"]
    else:
        root, listed = os.path.dirname(re.split(r"[*?[]", name)[0]), glob.glob(name, recursive=True)
    paths = [file for file in listed if is_file or (file.endswith(TOKEN_FILES) and not file.endswith(TOKEN_BYTES))]
    paths = [file for file in paths if not is_olmo_mask(file)] or paths
    for index in (file for file in listed if file.endswith((".idx", ".ds.index"))):
        if not os.path.exists(data := re.sub(r"\.idx$", ".bin", index).removesuffix(".index")):
            raise StoreError(f"{data} is missing, though {index} is there. Restore the one, or remove the other.")
    if stores := [file for file in listed if is_folder and os.path.basename(file) == INDEX]:
        raise StoreError(
            f"{path} is not a store, but holds some: {join_names([os.path.dirname(file) for file in stores])}."
        )
    if is_folder:
        _check_not_a_stores_shards(path, listed)
    if not paths:
        reason = f"it has no {INDEX}, and no .bin, .ds or .npy files" if is_folder else "nothing has that name"
        raise StoreError(f"{path} is not a store: {reason}. Make one with `shardstore build`.")
    return _by_split(sorted(paths, key=_natural), root)


def split_names(storage: Storage) -> list[str]:
    return sorted(read_index(storage).splits if is_store(storage) else _token_files(storage.root))


def _dtype(value: Any) -> np.dtype | None:
    try:
        dtype = None if value is None else np.dtype(value).newbyteorder("<")
    except TypeError:
        dtype = np.dtype(object)
    if dtype is not None and dtype.kind not in "iu":
        raise OptionError(f'dtype must be an integer type, such as "uint16" or "uint32"; got {value!r}.')
    return dtype


def _samples(shards: list[TokenFile], dtype: np.dtype) -> list[np.ndarray]:
    """Read ids from both ends of up to 64 of the files. Hashing them all would take as long as an epoch."""
    samples = []
    for shard in shards[:: -(-len(shards) // 64)]:
        count = min(shard.tokens, _SAMPLE)
        for first in (0, shard.tokens - count):
            samples.append(np.fromfile(shard.path, dtype, count, offset=shard.header + first * dtype.itemsize))
    return samples


def _check_marker(samples: list[np.ndarray], framing: Framing, path: Path) -> None:
    first, last = int(samples[0][0]), int(samples[-1][-1])
    if framing.suffix and not framing.prefix and first == framing.suffix[0] != last:
        warn(f"{path} starts with the id {first} and doesn't end with it. If it precedes documents, pass it as bos_id.")
    if framing.prefix and not framing.suffix and last == framing.prefix[0] != first:
        warn(f"{path} ends with the id {last} and doesn't start with it. If it follows documents, pass it as eos_id.")


def _entry(tokenizer: Any) -> TokenizerEntry:
    return TokenizerEntry(tokenizer.kind, tokenizer.fingerprint, tokenizer.special_ids)


def _foreign(path: Path, name: str | None, given: np.dtype | None, tokenizer: Any, framing: Framing) -> Contents:
    splits = _token_files(path)
    if name is None:
        name = next(iter(splits)) if len(splits) == 1 else "train"
    if name not in splits:
        raise StoreError(f"No file of {path} is named as the split {name!r}; they are named as: {join_names(splits)}.")
    found = [identify(file, given) for file in splits[name]]
    empty, found = [file.path for _, _, file in found if not file.tokens], [entry for entry in found if entry[2].tokens]
    if not found:
        raise StoreError(f"There are no tokens in {join_names(empty)}.")
    if empty:
        warn(f"There are no tokens in {join_names(empty)}. If there should be, restore the files.")
    kinds = {f"{kind} {dtype}": file.path for kind, dtype, file in found}
    if len(kinds) != 1:
        held = join_names([f"{kind} ({file})" for kind, file in kinds.items()])
        raise StoreError(f"{path} must hold tokens of one format and width. It holds: {held}.")
    kind, dtype, shards = found[0][0], found[0][1], [file for _, _, file in found]
    if any(is_olmo_mask(file.mask or "") for file in shards) and (bare := [f.path for f in shards if not f.mask]):
        raise StoreError(f"Other files have a loss mask, but not {join_names(bare)}. Restore it, or open them apart.")
    samples = _samples(shards, dtype)
    entry, vocab_size = None, 0
    if tokenizer is not None:
        entry, vocab_size = _entry(tokenizer), tokenizer.vocab_size
        if (largest := max(*(int(sample.max()) for sample in samples), *framing.prefix, *framing.suffix)) >= vocab_size:
            raise StoreError(
                f"{path} has the id {largest}, and {tokenizer.name} only {vocab_size} ids. Check -t and --dtype."
            )
    _check_marker(samples, framing, path)
    sizes = np.array([shard.tokens for shard in shards] + framing.prefix + [-1] + framing.suffix)
    fingerprint = xxhash.xxh3_64_hexdigest(b"".join(part.tobytes() for part in [sizes, *samples]))
    split = Split(sum(shard.tokens for shard in shards), 0, None, None, "input", fingerprint)
    sentences = any((shard.sequences or 0) > (shard.documents or 0) for shard in shards)
    return Contents(path, name, kind, dtype, Index(dtype.name, vocab_size, entry, framing, sentences), split, shards)


def open(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    io: str = "mmap",
    check: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    dtype: Any = None,
    tokenizer: Any = None,
    bos_id: int | None = None,
    eos_id: int | None = None,
) -> Store:
    """Open a split (by default train) of a store; or a file, glob or folder of another tool's tokens, without a copy.

    `io="pread"` reads without memory maps. `check=False` leaves out the check of each block on its first use.
    A store's path may be a URL, whose client gets the `storage_options`. The other options say what another tool's
    files don't record: the `dtype` of bare ids, the `tokenizer`, and the id that precedes (`bos_id`) or follows
    (`eos_id`) each document.
    """
    check_choice("io", io, ("mmap", "pread"))
    check = check_flag("check", check)
    storage = storage_at(path, storage_options)
    location = storage.root
    if tokenizer is not None:
        from shardstore.tokenizer.load import load_tokenizer

        tokenizer = load_tokenizer(tokenizer)
    prefix, suffix = ([] if id_ is None else [check_int("A marker's id", id_, 0)] for id_ in (bos_id, eos_id))
    if prefix and prefix == suffix:
        raise OptionError(
            "With one id as both bos_id and eos_id, documents can't be told apart. Give only one of them."
        )
    try:
        if not is_store(storage):
            return Store(_foreign(location, split, _dtype(dtype), tokenizer, Framing(prefix, suffix)), io, tokenizer)
    except OSError as error:
        raise StoreError(f"Can't read {error.filename or location}: {error.strerror}.") from error
    contents = own_contents(storage, split or "train")
    _warn_if_contradicted(contents, _dtype(dtype), Framing(prefix, suffix))
    recorded = contents.index.tokenizer
    if tokenizer is not None and recorded is None and contents.index.vocab_size <= tokenizer.vocab_size:
        index = dataclasses.replace(contents.index, tokenizer=_entry(tokenizer), vocab_size=tokenizer.vocab_size)
        return Store(dataclasses.replace(contents, index=index), io, tokenizer, check)
    if tokenizer is not None and (recorded is None or recorded.fingerprint != tokenizer.fingerprint):
        raise StoreError(
            f"{location} wasn't built with {tokenizer.name}. Leave the tokenizer out: a store has its own."
        )
    return Store(contents, io, None, check)
