"""Hand URLs that hold a password or a signature from `plan` to `run`, and keep them out of the store's folder.

Other people may read that folder, so the plan has the URLs without their secrets. The whole ones wait in the user's
own cache folder, in a file that only the user can read, until the plan is committed.
"""

import dataclasses
import os
from pathlib import Path

from shardstore.cache import cache_folder
from shardstore.errors import BuildError
from shardstore.format.serialize import checksum, json_bytes
from shardstore.pipeline.divide import Task
from shardstore.storage.disk import read_json
from shardstore.storage.secrets import without_secrets
from shardstore.write.folder import Folder


def _path(folder: Folder) -> Path:
    return cache_folder() / "plans" / f"{checksum(os.fsencode(folder.path))}.json"


def _has_secret(task: Task) -> bool:
    return any(source.path != without_secrets(source.path) for source in task.sources)


def keep_addresses(folder: Folder, tasks: list[Task]) -> None:
    addresses = {task.key: [source.path for source in task.sources] for task in tasks if _has_secret(task)}
    if addresses:
        _path(folder).parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(_path(folder), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(json_bytes(addresses))


def with_addresses(folder: Folder, tasks: list[Task]) -> list[Task]:
    """Give a loaded plan's tasks their whole URLs again."""
    addresses = read_json(_path(folder)) or {}
    restored = []
    for task in tasks:
        if any(source.lacks_secret for source in task.sources):
            if task.key not in addresses:
                raise BuildError(
                    f"The password or the signature of {task.sources[0].path} is not in {_path(folder).parent}, where "
                    "`plan` leaves it. Set SHARDSTORE_CACHE to a private folder that all machines see, and plan again."
                )
            pairs = zip(task.sources, addresses[task.key])
            task = dataclasses.replace(task, sources=tuple(dataclasses.replace(one, path=url) for one, url in pairs))
        restored.append(task)
    return restored


def forget_addresses(folder: Folder) -> None:
    if _path(folder).exists():
        _path(folder).unlink()
