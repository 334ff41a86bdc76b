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
    """A tokenizer, and how many bytes of text each of its ids stands for."""

    tokenizer: Tokenizer
    token_bytes: np.ndarray


class _SavedTokenizer(NamedTuple):
    """All that a worker needs to load the tokenizer from the work folder. It is the key of `_load`'s cache."""

    path: Any
    kind: str
    name: str
    special_ids: tuple[tuple[str, int], ...]
    checksums: tuple[tuple[str, str], ...]  # A long-lived worker may later find another tokenizer in the same folder.
    tool_template: str | None


@lru_cache(maxsize=1)
def _load(saved: _SavedTokenizer) -> Vocabulary:
    folder = folder_at(saved.path)
    checksums = dict(saved.checksums)

    def read(name: str) -> bytes:
        return folder.staged(name, checksums[name]).read_bytes()

    tokenizer = restore(saved.kind, dict(saved.special_ids), read, saved.name)
    tokenizer.tool_template = saved.tool_template
    return Vocabulary(tokenizer, np.load(io.BytesIO(read(TOKEN_BYTES)), allow_pickle=False))


@dataclass(frozen=True)
class Job:
    """The output, the options and the tokenizer of a build. It is sent to a worker with each task."""

    folder: Folder
    options: BuildOptions
    index: Index  # with no splits yet
    tokenizer_name: str
    today: str  # the date that a chat template sees: the same for all workers, and after a resume
    tool_template: str | None  # the one part of the tokenizer that its files don't keep
    loaded: Tokenizer | None = field(default=None, compare=False)  # the parent's own, which its threads share
    has_far_workers: bool = False  # whether the workers may be on other machines

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    @property
    def path(self) -> Any:
        return self.folder.path

    def chat_format(self) -> ChatFormat | None:
        """Return the role spec or the template that lays out the conversations, or None if this isn't chat."""
        if not self.options.is_chat:
            return None
        if self.options.roles is not None:
            return {"role spec": self.options.roles}
        tokenizer = self.loaded or self.vocabulary().tokenizer
        return {"chat template": self.options.chat_template or tokenizer.chat_template}

    def vocabulary(self) -> Vocabulary:
        """Return the tokenizer and its byte table. A worker process loads them once, from the work folder."""
        if not self.folder.plan.exists():
            raise BuildError(f"A worker can't see {self.folder.plan}. All workers need the output at the same path.")
        if self.loaded is not None:
            return Vocabulary(self.loaded, self.loaded.token_bytes)
        entry = self.index.tokenizer
        assert entry is not None
        saved = _SavedTokenizer(
            path=self.path,
            kind=entry.kind,
            name=self.tokenizer_name,
            special_ids=tuple(entry.special_ids.items()),
            checksums=tuple(self.index.files.items()),
            tool_template=self.tool_template,
        )
        with _loading:
            return _load(saved)
