"""Warn of files that a store seems to have lost, where its index doesn't record which ones each shard has.

Versions 0.1.0 and 0.2.0 don't record that, and drop the record when they append. Their other traces are no proof, so
none of this is an error.
"""

import glob
import json
import os

from shardstore.errors import warn
from shardstore.format.index import INDEX, METADATA_LIST
from shardstore.format.stored import read_history
from shardstore.storage.base import Storage
from shardstore.storage.local import LocalStorage

GOING_ON_WITHOUT = f"To go on without origins and columns, make a {METADATA_LIST} that holds just {{}}."


def _is_by_first_release(record: dict) -> bool:
    return record.get("versions", {}).get("shardstore") == "0.1.0"


def warn_if_sums_are_lost(storage: Storage) -> None:
    """Warn that some shard has no .sums, unless version 0.1.0, which wrote none, is known to have had a hand in it."""
    if "checksum" not in json.loads(storage.read(INDEX)) or any(map(_is_by_first_release, read_history(storage))):
        return
    warn(
        f"{storage.root} seems to have lost .sums files, so those shards are read without checks for damage. "
        "`shardstore verify --add-checksums` checks them, and makes the files anew."
    )


def _has_stray_files(storage: Storage) -> bool:
    if not isinstance(storage, LocalStorage):
        return False
    stem = os.path.join(glob.escape(str(storage.root)), "*", "*." + "[0-9a-f]" * 16)
    return any(any(glob.iglob(f"{stem}.{kind}")) for kind in ("origins", "parquet"))


def warn_if_list_is_lost(storage: Storage) -> None:
    """Warn that there is no shard-details.json, if a build wrote origins, or if files lie there that it would list."""
    builds = [record for record in read_history(storage) if "signature" in record and not _is_by_first_release(record)]
    if any(record["signature"].get("--origins", True) for record in builds) or _has_stray_files(storage):
        warn(
            f"{storage.root} seems to have lost its {METADATA_LIST}, so its documents have no origins and no columns. "
            f"Restore that file. {GOING_ON_WITHOUT}"
        )
