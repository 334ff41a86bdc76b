"""MinHash: give each document a few keys, so that similar documents probably share one, and others don't.

1. Hash each run of 5 normalized words. The *similarity* of two documents is the share of their runs that both have.
2. Scramble those hashes in 112 ways, and keep the least value under each. That is the document's *signature*. Two
   documents agree at any one place of it with a chance that equals their similarity s.
3. Cut the signature into 14 *bands* of 8 places, and hash each band into a *key*. Two documents then share some key
   with the chance 1 - (1 - s^8)^14, which is 5% at s = 0.5 and 99% at s = 0.85.

These are FineWeb's settings. Another threshold takes wider or narrower bands.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from shardstore import native
from shardstore.errors import OptionError
from shardstore.order import hash64
from shardstore.read.explore.scan import Block, scan
from shardstore.read.explore.words import spelled_sequences, words_of
from shardstore.read.split import SplitReader
from shardstore.texts import Texts
from shardstore.workers.dispatch import Call, Dispatcher
from shardstore.workers.pool import Pool
from shardstore.workers.progress import Bar, Progress

SIGNATURE_SIZE, RUN_WORDS = 112, 5  # as in native/c/minhash.h
THRESHOLD = 0.72
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FACTORS = hash64(np.arange(2 * SIGNATURE_SIZE)).astype(np.uint32) | 1  # the multipliers, and then the addends
_KEY_FACTORS = hash64(1, np.arange(SIGNATURE_SIZE)) | 1
# The signature's first half comes from the low 32 bits of each run's hash, and its second from the high ones. A band
# takes from both in turns. With 32 bits alone, thousands of short documents in 20 million would meet by chance.
_PLACES_IN_TURNS = np.arange(SIGNATURE_SIZE).reshape(2, -1).T.ravel()
_TASK_DOCUMENTS = 1 << 18  # at most, so that a task's keys are about 30 MB
_TASK_TOKENS = 1 << 28


def band_width_for(threshold: Any) -> int:
    """Return the places in a band, so that the chance of a match rises most steeply at about this similarity.

    >>> band_width_for(0.72), band_width_for(0.5), band_width_for(0.9)
    (8, 5, 17)
    """
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0.3 <= float(threshold) <= 1:
        raise OptionError(f"threshold is a similarity from 0.3 to 1; got {threshold!r}.")

    def distance(width: int) -> float:
        return abs((SIGNATURE_SIZE // width) ** (-1 / width) - float(threshold))

    return min(range(SIGNATURE_SIZE, 2, -1), key=distance)


def run_hashes(words: np.ndarray) -> np.ndarray:
    """Hash each run of 5 words."""
    count = max(len(words) - RUN_WORDS + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for place in range(RUN_WORDS):
        hashes = (hashes ^ words[place : place + count]) * _GOLDEN
        hashes ^= hashes >> 32
    return hashes


def _plain_signature(words: np.ndarray) -> list[np.uint32]:
    """Do for one document what native/c/minhash.c does."""
    runs = run_hashes(words)
    halves = runs.astype(np.uint32), (runs >> 32).astype(np.uint32)
    scrambled = (
        halves[2 * place // SIGNATURE_SIZE] * _FACTORS[place] + _FACTORS[SIGNATURE_SIZE + place]
        for place in range(SIGNATURE_SIZE)
    )
    return [values.min(initial=0xFFFFFFFF) for values in scrambled]


def signatures_of(words: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return a row of 112 minima for each document, whose words lie between two `edges`."""
    if not native.IS_COMPILED:
        return np.array(list(map(_plain_signature, np.split(words[: edges[-1]], edges[:-1])[1:])), np.uint32)
    signatures = np.empty((len(edges) - 1, SIGNATURE_SIZE), np.uint32)
    documents = Texts(words.view(np.uint8), edges[:-1] * words.itemsize, edges[1:] * words.itemsize)
    native.extension.sign_documents(documents, _FACTORS, signatures)
    return signatures


def _keys_in(spellings: Texts, band_width: int, block: Block) -> np.ndarray:
    """Return a row of keys for each document of a block."""
    sequences = spelled_sequences(block, spellings)
    words = words_of(sequences, merges_numbers=True)
    edges = words.edges[block.sequence_offsets]
    bands = SIGNATURE_SIZE // band_width
    places = _PLACES_IN_TURNS[: bands * band_width].reshape(bands, band_width)
    keys = np.einsum("dbp,bp->db", signatures_of(words.hashes, edges)[:, places], _KEY_FACTORS[places])

    # A document that is too short for one run matches only the very same text.
    short = np.flatnonzero(np.diff(edges) < RUN_WORDS)
    byte_edges = np.append(sequences.starts, sequences.stops[-1:])[block.sequence_offsets]
    texts = Texts(sequences.data, byte_edges[short], byte_edges[short + 1])
    hashes = (xxh3_64_intdigest(bytes(text).strip()) for text in texts.views())  # A BOS or an EOS is a space.
    keys[short] = hash64(np.fromiter(hashes, np.uint64)[:, None], np.arange(bands))
    return keys


def keys_on_threads(
    reader: SplitReader, spellings: Texts, band_width: int, workers: int | None, progress: bool
) -> Iterator[np.ndarray]:
    """Yield a row of keys for each document, in order, many rows at a time."""
    return scan(reader, partial(_keys_in, spellings, band_width), "Signing", progress, workers)


def _run_task(
    open_part: Callable[[], SplitReader], spellings: Texts, band_width: int, progress: Progress
) -> np.ndarray:
    part = open_part()
    keys = np.concatenate(list(keys_on_threads(part, spellings, band_width, workers=1, progress=False)))
    progress.add(part.stream.length * part.stream.dtype.itemsize)
    return keys


def keys_on_pool(
    reader: SplitReader, spellings: Texts, band_width: int, pool: Pool, progress: bool
) -> Iterator[np.ndarray]:
    """Yield the same from workers elsewhere. They open the store by its path, and send back only keys."""
    tasks = max(4 * pool.size, reader.stream.length // _TASK_TOKENS)
    size = min(-(-reader.documents // tasks), _TASK_DOCUMENTS)
    bar = Bar("Signing", reader.stream.length * reader.stream.dtype.itemsize, progress)
    waiting: deque[Call[np.ndarray]] = deque()
    with TemporaryDirectory() as scratch, Dispatcher(pool, bar, Path(scratch)) as dispatcher:
        for first in range(0, reader.documents, size):
            chosen = reader.stored_numbers(range(first, min(first + size, reader.documents)))
            open_part = partial(
                SplitReader, reader.stored_contents, mapped=False, check=reader.checks_blocks, chosen=chosen
            )
            waiting.append(dispatcher.submit(_run_task, open_part, spellings, band_width))
            while waiting and (waiting[0].future.done() or len(waiting) > 2 * dispatcher.most_running):
                yield dispatcher.result(waiting.popleft())
        yield from map(dispatcher.result, waiting)
