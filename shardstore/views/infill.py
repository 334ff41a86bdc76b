"""`Infill`: fill-in-the-middle. It moves a part of a text to its end, so a model learns to write it from both sides.

1. Cut each row into *pieces*: runs of text that no document's edge and no special token interrupts.
2. For each piece that is drawn, spell its text, and cut that at two random characters.
3. Encode the three parts of all pieces together, each as a text of its own.
4. Put each piece back in its place, with its sentinels. That takes a few more tokens. They come out of the row's
   padding, and then off the end of the suffix. If both are too short, the piece stays plain.

With P, S and M for the sentinels, and $ for the EOS:

    plain   a b c d e f g h i $
    PSM     P a b S e f M c d $      "g h i" has made room.
    SPM     P S e f M a b c d $
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from shardstore.checks import check_int
from shardstore.errors import OptionError
from shardstore.native.arrays import join_ranges
from shardstore.order import hash64
from shardstore.ranges import offsets_of
from shardstore.read.rows import FIELDS
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.speller import speller_of
from shardstore.views.base import Batch, View
from shardstore.views.mixture import SOURCE_IDS
from shardstore.views.row_editor import Range, RowEditor
from shardstore.views.sentinels import find_sentinels
from shardstore.views.transform import Transform

_NEEDED_FIELDS = ("input_ids", "labels", "segment_ids")


class _Recoder:
    """Turns ids into text, and parts of a text into ids again."""

    def __init__(self, tokenizer: Tokenizer, sentinels: list[int]) -> None:
        self.pieces = speller_of(tokenizer).pieces
        self.sizes = self.pieces.sizes
        pieces = list(map(bytes, self.pieces.views()))
        self.continues_character = np.array([b"\x80" <= piece[:1] < b"\xc0" for piece in pieces])
        self.is_text = self.sizes > 0
        self.is_text[[*tokenizer.special_tokens.values(), *sentinels]] = False
        self.engine = Engine(tokenizer)
        # Some tokenizers put a space before a text. There, each part is encoded after a line break, which takes that.
        adds_space = b"".join(pieces[token] for token in tokenizer.encode("a")) != b"a"
        self.lead = "\n" if adds_space else ""
        self.lead_length = len(tokenizer.encode(self.lead))

    def spell(self, ids: np.ndarray) -> tuple[memoryview, np.ndarray]:
        """Return the bytes of the ids, and where each id's start."""
        data = join_ranges(self.pieces.data, self.pieces.starts[ids], self.pieces.stops[ids])
        return data.data, offsets_of(self.sizes[ids])

    def encode(self, parts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return all the ids, each part's start and stop among them, and whether they spell all its bytes."""
        texts = Texts.of([self.lead + part for part in parts])
        ids, lengths = self.engine.encode(texts)
        edges = offsets_of(lengths)
        starts, stops = np.minimum(edges[:-1] + self.lead_length, edges[1:]), edges[1:]
        bytes_before = offsets_of(self.sizes[ids])
        return ids, starts, stops, bytes_before[stops] - bytes_before[starts] == texts.sizes - len(self.lead)


class _Piece(NamedTuple):
    """A piece that was drawn. Its places count within all the rows of the batch, joined."""

    start: int
    text_start: int  # after any tokens that finish a character of the row before
    stop: int
    is_spm: bool
    has_ending: bool  # whether a special token of the same document follows it
    parts: tuple[str, str, str]  # the prefix, the middle and the suffix


def _share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 <= value <= 1:
        raise OptionError(f"{name} is a share from 0 to 1; got {value!r}.")
    return float(value)


def _with_fields_for(parent: View, fields: Sequence[str]) -> View:
    """Return the parent with the fields from which an `Infill` makes these."""
    return parent.with_fields([*_NEEDED_FIELDS, *(field for field in fields if field in ("targets", SOURCE_IDS))])


class Infill(Transform):
    """Rows for fill-in-the-middle, from a `Chunks`, `Packed` or `Padded` view, or from a mixture of those.

    `rate` is the share of the pieces of text that are rearranged. Of those, `spm_rate` have the suffix first. The
    `sentinels` of the known families are found by their names; otherwise give those of the prefix, the suffix and the
    middle. The draws depend only on `seed`, the epoch and the row.
    """

    FIELDS = (*FIELDS, SOURCE_IDS)
    thread_safe = True

    def __init__(
        self,
        view: View,
        rate: float = 0.5,
        *,
        spm_rate: float = 0.5,
        seed: int = 0,
        sentinels: Sequence[str] | None = None,
    ) -> None:
        super().__init__(view)
        self.rate = _share("rate", rate)
        self.spm_rate = _share("spm_rate", spm_rate)
        self.seed = check_int("seed", seed, 0)
        if not view.backing_stores() or not set(view.fields) <= set(self.FIELDS):
            raise OptionError(f"Infill takes Chunks, Packed, Padded or a Mixture of those; got {view!r}.")
        self.parent = _with_fields_for(view, view.fields)
        store = view.backing_stores()[0]
        self._sentinels = find_sentinels(store.tokenizer, sentinels)
        endings = [*store.reader.framing.suffix, store.reader.special_ids.get("eos"), self._sentinels.end]
        self._eos = next((token for token in endings if token is not None), -1)
        if self._eos < 0:
            raise OptionError(
                f"Infill ends each middle with an EOS, and {store.path} has none. Build with --eos-token."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_known_recoder"}

    @property
    def _recoder(self) -> _Recoder:
        # This is no cached_property, whose lock a Loader's thread could be holding at a fork.
        if "_known_recoder" not in vars(self):
            self._known_recoder = _Recoder(self.backing_stores()[0].tokenizer, self._sentinels.ids)
        return self._known_recoder

    def with_fields(self, fields: Sequence[str]) -> Self:
        other = super().with_fields(fields)
        other.parent = _with_fields_for(self.parent, other.fields)
        return other

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"infill": [self.rate, self.spm_rate, self.seed, *self._sentinels.ids]}

    def _whole_characters(
        self, ids: np.ndarray, data: memoryview, offsets: np.ndarray, place: Range
    ) -> tuple[int, str] | None:
        """Return the text of a piece, and the token at which that starts. Return None if it is no valid text.

        A row may start or end within a character. The end of a piece is the end of its suffix, and so may be dropped.
        """
        start, stop = place
        continues_character = self._recoder.continues_character
        while start < stop and continues_character[ids[start]]:
            start += 1
        while start < stop:
            try:
                return start, str(data[offsets[start] : offsets[stop]], "utf-8")
            except UnicodeDecodeError as error:
                if error.reason != "unexpected end of data":
                    break
                stop -= 1
        return None

    def _drawn_pieces(self, batch: Batch, indices: np.ndarray, epochs: np.ndarray) -> list[_Piece]:
        """Draw among the pieces, and cut the text of each. One that has unscored tokens after its first stays plain."""
        segments = batch["segment_ids"]
        ids = batch["input_ids"].ravel()
        is_text = self._recoder.is_text[batch["input_ids"]] & (segments > 0)
        is_same_segment = np.diff(segments, append=0) == 0  # as the next token
        goes_on = (is_text & np.roll(is_text, -1, 1) & is_same_segment).ravel()
        stops = np.flatnonzero(is_text.ravel() & ~goes_on) + 1
        starts = np.flatnonzero(is_text.ravel() & ~np.roll(goes_on, 1))

        rows, columns = np.divmod(starts, self.seq_len)
        hashes = hash64(self.seed, epochs[rows, None], indices[rows, None], columns[:, None], np.arange(4))
        draws = (hashes >> np.uint64(11)) * 2.0**-53  # for each piece: whether, in which order, and the two cuts
        unscored_before = offsets_of(batch["labels"].ravel() == self.ignore_index)
        is_scored = (stops - starts > 1) & (unscored_before[stops] == unscored_before[starts + 1])
        chosen = np.flatnonzero(is_scored & (draws[:, 0] < self.rate))

        data, offsets = self._recoder.spell(ids)
        endings = is_same_segment.ravel()[stops[chosen] - 1].tolist()
        pieces = []
        for start, stop, has_ending, (_, order, *cuts) in zip(
            starts[chosen].tolist(), stops[chosen].tolist(), endings, draws[chosen].tolist()
        ):
            if found := self._whole_characters(ids, data, offsets, (start, stop)):
                text_start, text = found
                first, second = sorted(int(cut * (len(text) + 1)) for cut in cuts)
                parts = text[:first], text[first:second], text[second:]
                pieces.append(_Piece(start, text_start, stop, order < self.spm_rate, has_ending, parts))
        return pieces

    def _ranges_of(self, piece: _Piece, parts: list[Range], room: int, rows: RowEditor) -> list[Range] | None:
        """Return the ranges that make the rearranged piece, or None if it needs more than `room` tokens more."""
        prefix, middle, (suffix_start, suffix_stop) = parts
        layout = [*(self._sentinels.spm if piece.is_spm else self._sentinels.psm)]
        if self._sentinels.end is not None or not piece.has_ending:
            layout.append(self._eos if self._sentinels.end is None else self._sentinels.end)
        length = len(layout) - 3 + piece.text_start - piece.start + sum(stop - start for start, stop in parts)
        if (excess := length - (piece.stop - piece.start) - room) > 0:
            suffix_stop -= excess
            if suffix_stop < suffix_start:
                return None
            while suffix_stop > suffix_start and self._recoder.continues_character[rows.ids[suffix_stop]]:
                suffix_stop -= 1
        by_name = {
            "prefix": [(piece.start, piece.text_start), prefix],
            "middle": [middle],
            "suffix": [(suffix_start, suffix_stop)],
        }
        return [span for item in layout for span in (by_name[item] if isinstance(item, str) else [rows.range_of(item)])]

    def transform(self, batch: Batch, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        pieces = self._drawn_pieces(batch, indices, epochs)
        new_ids, starts, stops, is_exact = self._recoder.encode([part for piece in pieces for part in piece.parts])
        rows = RowEditor(batch, new_ids, [*self._sentinels.ids, self._eos], self.ignore_index)
        parts = (np.stack([starts, stops], 1) + rows.first_new).reshape(-1, 3, 2).tolist()
        for piece, its_parts, are_exact in zip(pieces, parts, is_exact.reshape(-1, 3).tolist()):
            room = rows.room_in_row_of(piece.start)
            if all(are_exact) and (ranges := self._ranges_of(piece, its_parts, room, rows)):
                rows.replace(piece.start, piece.stop, ranges)
        return rows.fields(self.fields, self.pad_id)
