"""`Job`: what all the tasks of a build share. It is small, because the tokenizer waits in the work folder."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import BuildError
from shardstore.format.index import TOKEN_BYTES, Index
from shardstore.pipeline.options import BuildOptions
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.load import restore
from shardstore.write.chat_format import ChatFormat
from shardstore.write.folder import Folder

_loading = threading.Lock()


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    token_bytes: np.ndarray


class _SavedTokenizer(NamedTuple):
    folder: Path
    kind: str
    name: str
    special_ids: tuple[tuple[str, int], ...]
    checksums: tuple[str, ...]  # A long-lived worker may later find another tokenizer in the same folder.
    tool_template: str | None


@lru_cache(maxsize=1)
def _load(saved: _SavedTokenizer) -> Vocabulary:
    tokenizer = restore(
        saved.kind, dict(saved.special_ids), lambda file: (saved.folder / file).read_bytes(), saved.name
    )
    tokenizer.tool_template = saved.tool_template
    return Vocabulary(tokenizer, np.load(saved.folder / TOKEN_BYTES, allow_pickle=False))


@dataclass(frozen=True)
class Job:
    path: str  # of the store
    options: BuildOptions
    index: Index  # with no splits yet
    tokenizer_name: str
    today: str  # the date that a chat template sees: the same for all workers, and after a resume
    tool_template: str | None  # the one part of the tokenizer that its files don't keep
    loaded: Tokenizer | None = field(default=None, compare=False)  # the parent's own, which its threads share

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    @property
    def folder(self) -> Folder:
        return Folder(self.path)

    def chat_format(self) -> ChatFormat | None:
        if not self.options.is_chat:
            return None
        if self.options.roles is not None:
            return {"role spec": self.options.roles}
        tokenizer = self.loaded or self.vocabulary().tokenizer
        return {"chat template": self.options.chat_template or tokenizer.chat_template}

    def vocabulary(self) -> Vocabulary:
        """Each process loads it once."""
        if not self.folder.plan.exists():
            raise BuildError(f"A worker can't see {self.folder.plan}. All workers need the output at the same path.")
        if self.loaded is not None:
            return Vocabulary(self.loaded, self.loaded.token_bytes)
        entry, checksums = self.index.tokenizer, tuple(self.index.files.values())
        assert entry is not None
        special_ids = tuple(entry.special_ids.items())
        name, template = self.tokenizer_name, self.tool_template
        with _loading:
            return _load(_SavedTokenizer(self.folder.work, entry.kind, name, special_ids, checksums, template))
