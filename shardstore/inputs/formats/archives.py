"""Read a tar or a zip file as a folder: list its members, choose among them, and stream each in the archive's order."""

import contextlib
import io
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from shardstore.inputs import streams
from shardstore.inputs.find.cards import is_card
from shardstore.inputs.find.folders import Entry
from shardstore.inputs.raw import READ_BYTES, UnreadableError
from shardstore.inputs.streams import Blocks

_OFFICE_FILES = {"[Content_Types].xml", "mimetype"}
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)


class Member:
    """A file in an archive. `open_file` is None for a link or a device."""

    def __init__(self, name: str, size: int, open_file: Callable[[], Any] | None) -> None:
        self.entry = Entry(posixpath.normpath(name).lstrip("/"), size)
        self.open_file = open_file

    def blocks(self) -> Blocks:
        assert self.open_file is not None
        with _explaining_faults(), self.open_file() as file:
            yield from iter(partial(file.read, READ_BYTES), b"")


@contextlib.contextmanager
def _explaining_faults() -> Iterator[None]:
    """Turn the errors of tarfile, zipfile and their decompressors into an `UnreadableError`."""
    try:
        yield
    except RuntimeError as error:  # zipfile's word for a password, or for a method of compression that it lacks
        reason = "it is encrypted" if "encrypted" in str(error) else str(error)
        raise UnreadableError(f"the archive can't be read ({reason}). Unpack it, and give the folder") from None
    except _FAULTS as error:
        raise UnreadableError(f"the archive is cut short or damaged ({error}). Fetch or copy it again") from None


def _zip_members(file: IO[bytes], reach: Callable[[int], None]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        if _OFFICE_FILES.intersection(archive.namelist()):
            raise UnreadableError("it is an Office file or an e-book. Save it as CSV or as plain text")
        for info in archive.infolist():
            if not info.is_dir():
                reach(info.header_offset + info.compress_size)
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                yield Member(info.filename, info.file_size, None if is_link else partial(archive.open, info))


class _CheckedHeader(tarfile.TarInfo):
    """A tar header that raises if it is damaged or missing, which tarfile would take for the archive's end.

    A whole archive ends with zeros.
    """

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        was_at_zeros = getattr(archive, "is_at_zeros", False)
        archive.is_at_zeros = False
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            archive.is_at_zeros = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            has_ended = was_at_zeros and isinstance(error, tarfile.EmptyHeaderError)  # type: ignore[attr-defined]
            if archive.is_at_zeros or has_ended:
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


class _BlockFile(io.RawIOBase):
    """A stream of blocks as a file that tarfile can read."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.held = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self.held = self.held or memoryview(next(self.blocks, b""))
        size = min(len(buffer), len(self.held))
        buffer[:size] = self.held[:size]
        self.held = self.held[size:]
        return size


def _open_tar(file: IO[bytes]) -> tarfile.TarFile:
    """Open a tar file, compressed or not. It is read past its zeros, where `cat` may have put another archive."""
    head, blocks = streams.peek(iter(partial(file.read, READ_BYTES), b""))
    if not streams.compression_of(head):
        file.seek(0)
        return tarfile.open(fileobj=file, mode="r:", tarinfo=_CheckedHeader, ignore_zeros=True)
    stream = _BlockFile(streams.decompressed(head, blocks)[1])
    return tarfile.open(fileobj=stream, mode="r|", tarinfo=_CheckedHeader, ignore_zeros=True)


def _tar_members(file: IO[bytes], reach: Callable[[int], None]) -> Iterator[Member]:
    with _open_tar(file) as archive:
        for info in archive:
            if not info.isdir():
                reach(file.tell())
                yield Member(info.name, info.size, partial(archive.extractfile, info) if info.isfile() else None)


def members(file: IO[bytes], kind: str, reach: Callable[[int], None] = lambda position: None) -> Iterator[Member]:
    """Yield the archive's files in order. Read each one before asking for the next.

    `reach` is told how many of the archive's bytes have been passed.
    """
    read_members = _zip_members if kind == "zip" else _tar_members
    with _explaining_faults():
        file.seek(0)
        yield from read_members(file, reach)


def list_members(file: IO[bytes], kind: str) -> tuple[list[Entry], dict[Entry, bytes]]:
    """List the archive's files, with the bytes of those that may be a dataset's card.

    The list goes as far as any damage. Reading the files meets the damage again, and reports it then.
    """
    entries = []
    cards: dict[Entry, bytes] = {}
    try:
        for member in members(file, kind):
            if member.open_file is None:
                continue
            entries.append(member.entry)
            if is_card(member.entry.path, member.entry.size):
                cards[member.entry] = b""
                with contextlib.suppress(UnreadableError):
                    cards[member.entry] = b"".join(member.blocks())
    except UnreadableError:
        if not entries:
            raise
    return entries, cards
