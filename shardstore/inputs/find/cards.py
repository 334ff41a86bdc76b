"""Read the configurations in a dataset's card, which is the YAML at the top of its README.md.

---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/*/*
- config_name: sample-10BT
  data_dir: sample/10BT
---
"""

import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardstore.inputs.raw import UnreadableError

_README, _STANDALONE = "README.md", ".huggingface.yaml"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*[\r\n](.*?)[\r\n]---", re.DOTALL)
_LISTS_CONFIGS = re.compile(r"(?:^|[\r\n])configs *:")
_LARGEST = 1 << 24  # bytes of a card


class Config(NamedTuple):
    """One configuration of a dataset. `patterns` has its globs by split, or under None if it names no splits."""

    name: str
    is_default: bool
    patterns: dict[str | None, re.Pattern[str]]

    def has(self, path: str) -> bool:
        return any(pattern.match(path) for pattern in self.patterns.values())


def is_card(path: str, size: int) -> bool:
    return posixpath.basename(path) in (_README, _STANDALONE) and 0 < size <= _LARGEST


def _any_of(globs: str | Sequence[str], folder: str) -> re.Pattern[str]:
    """Return a pattern for the paths that one of the globs matches within `folder`."""
    from fsspec.utils import glob_translate

    globs = [globs] if isinstance(globs, str) else globs
    translated = [glob_translate(posixpath.normpath(glob)) for glob in globs]
    prefix = posixpath.join(posixpath.normpath(folder), "").removeprefix("./")
    return re.compile(f"{re.escape(prefix)}(?:{'|'.join(translated)})")


def _config(fields: dict[str, Any], folder: str, is_alone: bool) -> Config:
    name = str(fields["config_name"])
    folder = posixpath.join(folder, fields.get("data_dir") or "")
    files = fields.get("data_files") or "**"
    by_split: dict[str | None, Any] = {None: files}
    if isinstance(files, list) and isinstance(files[0], dict):
        by_split = {str(entry["split"]): entry["path"] for entry in files}
    patterns = {split: _any_of(globs, folder) for split, globs in by_split.items()}
    return Config(name, is_alone or name == "default" or bool(fields.get("default")), patterns)


def read_configs(path: str, data: bytes) -> list[Config]:
    """Return the configurations that the card at `path` lists, if any. Their patterns start with its folder.

    >>> card = b"---\\nconfigs:\\n- config_name: en\\n  data_files: en/*\\n---\\nAbout"
    >>> [config.has("wiki/en/0.jsonl") for config in read_configs("wiki/README.md", card)]
    [True]
    """
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    if path.endswith(_README):
        front_matter = _FRONT_MATTER.match(text)
        text = front_matter[1] if front_matter else ""
    if not _LISTS_CONFIGS.search(text):
        return []
    import yaml

    try:
        listed = yaml.safe_load(text)["configs"] or []
        if all(isinstance(fields, str) for fields in listed):  # Older cards list only the names, for a script.
            return []
        return [_config(fields, posixpath.dirname(path), len(listed) == 1) for fields in listed]
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        reason = f"an entry lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UnreadableError(
            f"the configs in {path} can't be read ({reason}). Mend them, or name the data files with a glob"
        ) from None
