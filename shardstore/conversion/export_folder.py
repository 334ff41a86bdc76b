"""The folder that an export writes to: what it may replace there, and where its files wait until they are whole."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from shardstore.errors import BuildError
from shardstore.format.stored import is_store
from shardstore.wording import join_names
from shardstore.write.folder import Folder


def check_not_a_store(folder: Folder) -> None:
    if is_store(folder.storage):
        raise BuildError(f"{folder.path} is a store. Export to a folder of its own.")


def already_exported(folder: Folder, paths: list[Path]) -> BuildError:
    return BuildError(f"{folder.path} already holds {join_names([path.name for path in paths])}. Give --overwrite.")


@contextlib.contextmanager
def draft_folder(folder: Folder) -> Iterator[Path]:
    """Yield an empty folder to write in. Its name is fixed, so that the next export removes what a killed one left."""
    draft = folder.path / ".shardstore-export"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
