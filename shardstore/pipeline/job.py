"""`Job`: what all the tasks of a build share. It is small, because the tokenizer waits in the work folder."""

import io
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import BuildError
from shardstore.format.index import TOKEN_BYTES, Index
from shardstore.pipeline.options import BuildOptions
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.load import restore
from shardstore.write.bucket import folder_at
from shardstore.write.chat_format import ChatFormat
from shardstore.write.folder import Folder

_loading = threading.Lock()


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    token_bytes: np.ndarray


class _SavedTokenizer(NamedTuple):
    path: Any
    kind: str
    name: str
    special_ids: tuple[tuple[str, int], ...]
    checksums: tuple[tuple[str, str], ...]  # A long-lived worker may later find another tokenizer in the same folder.
    tool_template: str | None


@lru_cache(maxsize=1)
def _load(saved: _SavedTokenizer) -> Vocabulary:
    folder, checksums = folder_at(saved.path), dict(saved.checksums)

    def read(name: str) -> bytes:
        return folder.staged(name, checksums[name]).read_bytes()

    tokenizer = restore(saved.kind, dict(saved.special_ids), read, saved.name)
    tokenizer.tool_template = saved.tool_template
    return Vocabulary(tokenizer, np.load(io.BytesIO(read(TOKEN_BYTES)), allow_pickle=False))


@dataclass(frozen=True)
class Job:
    folder: Folder
    options: BuildOptions
    index: Index  # with no splits yet
    tokenizer_name: str
    today: str  # the date that a chat template sees: the same for all workers, and after a resume
    tool_template: str | None  # the one part of the tokenizer that its files don't keep
    loaded: Tokenizer | None = field(default=None, compare=False)  # the parent's own, which its threads share
    has_far_workers: bool = False  # which may be on other machines

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    @property
    def path(self) -> Any:
        return self.folder.path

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
        entry, checksums = self.index.tokenizer, tuple(self.index.files.items())
        assert entry is not None
        special_ids = tuple(entry.special_ids.items())
        name, template = self.tokenizer_name, self.tool_template
        with _loading:
            return _load(_SavedTokenizer(self.path, entry.kind, name, special_ids, checksums, template))
