"""--include and --exclude. A glob may match at any depth, and a glob that matches a folder matches all within it.

*.py         a.py, src/b.py
tests        tests/a.py, src/tests/data/b.txt
src/*.c      src/a.c, repo-1.0/src/a.c; but not src/lib/a.c, which src/**/*.c matches
/setup.py    only at the top
"""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache

from shardstore.inputs.options import ReadOptions
from shardstore.inputs.side_files import is_hidden


@lru_cache
def _compile(glob: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    from_top = glob.startswith(("/", "./"))
    relative = glob.removeprefix("./").strip("/")
    return re.compile(glob_translate(relative if from_top else f"**/{relative}"))


def _matches(path: str, globs: Sequence[str]) -> bool:
    while path.strip("/"):
        if any(_compile(glob).match(path) for glob in globs):
            return True
        path = posixpath.dirname(path)
    return False


def _has_hidden_part(path: str) -> bool:
    return any(is_hidden(name) for name in path.split("/") if name not in (".", ".."))


class Globs:
    def __init__(self, options: ReadOptions) -> None:
        self.include, self.exclude = options.include or (), options.exclude or ()
        self.for_hidden = list(filter(_has_hidden_part, self.include))  # So *.py doesn't reach into .venv.

    def excludes(self, path: str) -> bool:
        return bool(self.exclude) and _matches(path, self.exclude)

    def hides(self, path: str) -> bool:
        return _has_hidden_part(path) and not _matches(path, self.for_hidden)

    def includes(self, path: str) -> bool:
        return not self.include or _matches(path, self.include)

    def names(self, path: str) -> bool:
        """Whether --include spells out this file's name."""
        return posixpath.basename(path) in map(posixpath.basename, self.include)
