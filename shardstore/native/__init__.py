"""The hot loops, in C. The sources are in `c/`; start at `c/encoder.h`.

The extension is optional. Whoever uses it checks `IS_COMPILED`, and has a slower way to the same result.
"""

from pathlib import Path

try:
    from shardstore.native import _native as extension
except ImportError as error:
    IS_COMPILED = False
    _IMPORT_ERROR = str(error)
else:
    IS_COMPILED = True

__all__ = ["IS_COMPILED", "extension", "why_missing"]


def why_missing() -> str:
    note = Path(__file__).with_name("not_compiled.txt")  # left by the install
    if note.exists():
        return f"it wasn't compiled at install, because {note.read_text('utf-8')}"
    return f"it can't be imported ({_IMPORT_ERROR})"
