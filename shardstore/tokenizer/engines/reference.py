"""Run the reference in bounded memory. It needs about 150 bytes for each byte of a text, so long texts are cut."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardstore.errors import RecordError
from shardstore.ranges import offsets_of
from shardstore.tokenizer.base import Flat, Tokenizer, join_flat
from shardstore.tokenizer.engines.isolate import isolated

# All in characters.
PIECE = 1 << 16  # a longer text is cut where its ids provably don't change
GROUP = 1 << 17  # in one call
LONGEST_IN_PROCESS = 1 << 22  # a longer piece gets a process of its own
LONGEST_UNCUT = 1 << 26  # a longer piece is refused


def cut(text: str, tokenizer: Tokenizer) -> list[str]:
    """Cut a long text into pieces that give the same ids as the whole. Where no cut is safe, a piece stays long."""
    pieces = []
    start = 0
    while len(text) - start > PIECE and tokenizer.cut_points:
        match = tokenizer.cut_points.search(text, start + PIECE // 2)
        if match is None:
            break
        pieces.append(text[start : match.end()])
        start = match.end()
    return [*pieces, text[start:]]


def _groups(pieces: list[str]) -> Iterator[list[str]]:
    """Yield the pieces in order, in groups of at most GROUP characters. A longer piece is a group of its own."""
    group: list[str] = []
    size = 0
    for piece in pieces:
        if group and size + len(piece) > GROUP:
            yield group
            group = []
            size = 0
        group.append(piece)
        size += len(piece)
    yield group


def _encode_group(tokenizer: Tokenizer, group: list[str], parse: bool) -> Flat:
    longest = max(map(len, group))
    if longest > LONGEST_UNCUT:
        raise RecordError(
            f"{longest:,} characters in a row offer no place where {tokenizer.name} can cut them safely, "
            f"and the limit is {LONGEST_UNCUT:,}. Split the document, for example with --split-on"
        )
    if longest > LONGEST_IN_PROCESS:
        return isolated(tokenizer.encode_flat, group, parse)
    return tokenizer.encode_flat(group, parse)


def encode_with_reference(tokenizer: Tokenizer, texts: Sequence[str], parse: bool) -> Flat:
    """Return the reference's ids for the texts, of which there must be at least one."""
    pieces_by_text = [cut(text, tokenizer) for text in texts]
    pieces = [piece for text_pieces in pieces_by_text for piece in text_pieces]
    ids, piece_lengths = join_flat([_encode_group(tokenizer, group, parse) for group in _groups(pieces)])
    first_pieces = offsets_of(np.array([len(text_pieces) for text_pieces in pieces_by_text]))[:-1]
    return ids, np.add.reduceat(piece_lengths, first_pieces)
