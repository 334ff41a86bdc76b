"""`Source`: one input, or a slice of one."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shardstore.storage.secrets import without_secrets

DATASET_KINDS = ("saved", "hub", "object")
# What becomes of an input's own validation split: it is left out, read beside the train split, or read instead of it.
Validation = Literal["leave", "beside", "instead"]
_JSON_KEYS = {"input_slice": "stretch"}


class PassedOver(NamedTuple):
    """An input, or a part of one, that isn't read."""

    path: str
    reason: str = ""  # such as "split test"

    def __str__(self) -> str:
        return f"{self.path} ({self.reason})" if self.reason else self.path


@dataclass(frozen=True)
class InputSlice:
    """The part of an input that one task reads."""

    unit: Literal["bytes", "row groups", "rows", "shards"]
    start: int
    stop: int
    total: int  # how many of the unit the whole input has
    size: int | None  # in stored bytes


@dataclass(frozen=True)
class Source:
    """A file, a URL, a dataset or a stream, with what tells whether it has changed."""

    path: str
    # "saved" is a dataset on disk, "hub" one that is loaded by name, and "object" one that the caller holds,
    # or a generator of documents. "member" is a file within an archive, and "store" one split of a store.
    kind: Literal["file", "url", "stdin", "saved", "hub", "object", "member", "store"] = "file"
    size: int | None = None  # of the whole input, in stored bytes
    version: str | None = None  # a time, an ETag or a commit; None if only reading can tell whether it changed
    split: str | None = None  # of a dataset
    input_slice: InputSlice | None = None
    dataset: Any = field(default=None, compare=False, repr=False)
    modified: str | None = None  # of a URL: the server's date, which shows a change where there is no ETag
    validation: Validation = "leave"  # for an archive, whose splits show only as it is read
    is_source_file: bool = False  # whether it is read as one document, as a file of code is
    lacks_secret: bool = False  # whether its URL lost a password or a signature when the plan was saved

    @property
    def size_to_read(self) -> int | None:
        return self.size if self.input_slice is None else self.input_slice.size

    @property
    def is_pipe(self) -> bool:
        """Whether the source can be read only once, and only by this process."""
        return self.kind == "stdin" or (self.kind == "file" and self.size is None)

    def whole(self) -> "Source":
        """Return the source of the whole input, of which this may be a slice."""
        return dataclasses.replace(self, input_slice=None)

    def to_json(self) -> dict[str, Any]:
        """Return the source as a plan keeps it. A task's key is a hash of this, so its keys and their order stay."""
        fields = {_JSON_KEYS.get(name, name): value for name, value in vars(self).items() if name != "dataset"}
        if self.path != without_secrets(self.path):
            fields |= {"path": without_secrets(self.path), "lacks_secret": True}
        return fields | {"stretch": self.input_slice and vars(self.input_slice)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Source":
        saved_slice = fields.pop("stretch")
        return cls(**fields, input_slice=saved_slice and InputSlice(**saved_slice))
