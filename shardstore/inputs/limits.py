"""How large and how deep a record may be. docs/inputs.md states the same."""

import sys
from typing import Any

from shardstore.errors import RecordError

MAX_DOCUMENT = 1 << 30  # bytes of a line, a row, a JSON value or a text
MAX_RECORD_DEPTH = 1024  # of JSON, as orjson has it
MAX_FIELD_DEPTH = 500  # of a field that is read, such as a conversation

TOO_LARGE = (
    f"a document is larger than the limit of {MAX_DOCUMENT >> 30} GiB. Cut it up, for plain text with "
    "--split-on paragraph or line. If it is an object that lists the records, give --records-field"
)
TOO_DEEP = f"the record is nested more than {MAX_RECORD_DEPTH:,} levels deep, which is the limit. Flatten it"
OUT_OF_MEMORY = "there is not enough memory to read the record. Cut it up, or use a larger machine"
USUAL_DEPTH = 100


def check_depth(value: Any) -> None:
    """Refuse a field that is nested too deeply, and make sure that Python can walk any other."""
    level, depth = [value], 0
    while containers := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        if depth > MAX_FIELD_DEPTH:
            raise RecordError(f"the field is nested more than {MAX_FIELD_DEPTH} levels deep, which is the limit")
        level = [item for one in containers for item in (one.values() if isinstance(one, dict) else one)]
    if depth > USUAL_DEPTH:  # Cleaning, pickling and rendering each take up to three frames a level.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 4 * MAX_FIELD_DEPTH))
