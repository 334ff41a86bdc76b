"""A table's lines, for Python's `csv`, which takes four bytes a character and can't go on past its own limit.

So both ways in which a row can pass ours are caught here first: one endless line, and a quote that is never closed.
"""

import io
from collections import deque
from collections.abc import Iterator

from shardstore.inputs.limits import MAX_DOCUMENT, OUT_OF_MEMORY, TOO_LARGE
from shardstore.inputs.raw import BLOCK, UnreadableError
from shardstore.inputs.streams import Blocks

LONG_CELL = 16 * BLOCK
_OPEN_QUOTE = f"a quote is never closed, or {TOO_LARGE}. If quotes are ordinary text here, use --no-quoting"


def _line_ends(block: bytes) -> int:
    """Where the block's last whole line ends. A last CR may be half of a CRLF."""
    return max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1


class TableLines:
    def __init__(self, blocks: Blocks, *, skips_large: bool) -> None:
        self.blocks, self.skips_large = blocks, skips_large
        self.ahead: deque[bytes] = deque()  # blocks that have been looked at, but not yet cut into lines
        self.count = 0  # of the lines so far
        self.dropped: deque[int] = deque()  # the lines past the limit, which have been replaced by blank ones
        self.row_line = 0  # on which the present row starts
        self.row_size = 0

    def start_row(self, line: int) -> None:
        self.row_line, self.row_size = line, 0

    def _next_block(self) -> bytes | None:
        return self.ahead.popleft() if self.ahead else next(self.blocks, None)

    def _check_cell_closes(self) -> None:
        """Look ahead for a quote that isn't doubled."""
        size = self.row_size
        while size <= MAX_DOCUMENT:
            block = next(self.blocks, None)
            if block is None:
                return
            self.ahead.append(block)
            if b'"' in block.replace(b'""', b""):
                return
            size += len(block)
        self.ahead.clear()
        raise UnreadableError(_OPEN_QUOTE, self.row_line)

    def _drop_line(self, held: list[bytes]) -> bytes:
        """Read past a line that is over the limit, and return the rest of its last block."""
        quotes = sum(part.count(b'"') for part in held)
        held.clear()
        rest = b""
        while self.skips_large and (block := self._next_block()) is not None:
            own, line_end, rest = block.partition(b"\n" if b"\n" in block or block.endswith(b"\r") else b"\r")
            quotes += own.count(b'"')
            if line_end:
                break
        if not self.skips_large or quotes % 2 or self.row_size:  # Within a quoted cell, the next row can't be found.
            raise UnreadableError(TOO_LARGE, self.count + 1)
        self.dropped.append(self.count + 1)
        return b"\n" + rest

    def _runs(self) -> Iterator[bytes]:
        """Runs of whole lines."""
        held: list[bytes] = []
        size = 0
        while (block := self._next_block()) is not None:
            if end := _line_ends(block):
                run, held, size = b"".join([*held, block[:end]]), [], 0
                yield run
                if self.row_size > LONG_CELL and not self.ahead:
                    self._check_cell_closes()
            held.append(block[end:])
            size += len(block) - end
            if size > MAX_DOCUMENT:
                self.ahead.appendleft(self._drop_line(held))
                size = 0
        yield b"".join(held)

    def __iter__(self) -> Iterator[str]:
        try:
            for run in self._runs():
                if self.row_line:
                    self.row_size += len(run)
                for line in io.StringIO(run.decode("utf-8", "surrogateescape"), newline=""):
                    self.count += 1
                    yield line
        except MemoryError:
            raise UnreadableError(OUT_OF_MEMORY, self.count + 1) from None
