"""`MaskedLM`: BERT's pretraining rows, masked a batch at a time.

A *line* is a sequence of the store. A *run* is the lines that may follow each other in a pair: a document of a store
that was built with --sentences, and otherwise the whole split. A batch is made in four steps.

1. `_sides` finds each row's one or two lines, as spans of tokens. For half of the pairs it swaps or replaces one.
2. `_kept` trims the sides until they fit.
3. `read` lays them out between the markers.
4. `_mask` chooses the tokens to predict, and hides them.

Each random choice is a hash of the seed, the epoch and the row. So a row is the same in whichever batch it comes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_int
from shardstore.errors import OptionError, TokenizerError, warn
from shardstore.order import hash64
from shardstore.read.boundaries import without_repeats
from shardstore.read.store import Store
from shardstore.views.base import Batch, Spans, StoreView
from shardstore.views.epoch import have_accelerate_pass_epochs
from shardstore.wording import join_names

PAIR_LABELS = {"nsp": "next_sentence_label", "sop": "sentence_order_label"}
_COIN, _NEGATIVE, _PLACES, _ACTION = range(4)  # what a hash is for
_TRIES = 8


class MaskedLM(StoreView):
    """Rows for BERT's pretraining, which are masked anew in each epoch.

    A row is `[CLS] A [SEP]`, or with `pairs` `[CLS] A [SEP] B [SEP]`, where A and B are lines or documents.
    The pair's label follows Hugging Face: 0 for the true order, 1 for a random second line (nsp) or a swap (sop).
    """

    FIELDS = ("input_ids", "attention_mask", "token_type_ids", "labels", *PAIR_LABELS.values())

    def __init__(
        self,
        store: Store,
        seq_len: int,
        pairs: str | None = None,
        mask_prob: float = 0.15,
        *,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        ignore_index: int = -100,
    ) -> None:
        check_choice("pairs", pairs, (None, *PAIR_LABELS))
        self.pairs, self.mask_prob, self.seed = pairs, float(mask_prob), check_int("seed", seed, 0)
        self._offered = self.FIELDS[:4] + ((PAIR_LABELS[pairs],) if pairs else ())
        super().__init__(store, check_int("seq_len", seq_len, 5 if pairs else 3), fields or self._offered, ignore_index)
        if not 0 < self.mask_prob <= 1:
            raise OptionError(f"mask_prob must be above 0 and at most 1; got {mask_prob}.")
        if missing := [role for role in ("cls", "sep", "mask", "pad") if role not in self._special_ids]:
            raise TokenizerError(
                f"MaskedLM needs BERT's or RoBERTa's markers, and the tokenizer of {store.path} has no "
                f"{join_names([role.upper() for role in missing])}. Its special tokens are: "
                f"{join_names(store.tokenizer.special_tokens)}. Build with another, such as bert-base-uncased."
            )
        self._maskable = store.token_bytes > 0
        self._ordinary = np.setdiff1d(np.flatnonzero(self._maskable), list(self._special_ids.values()))
        lines, index = store.reader.boundaries, store.reader.index
        self._framing = len(index.framing.prefix), len(index.framing.suffix)
        self._lines = self._rows = lines.sequences
        # A run of n lines has n - 1 pairs. With runs of 3, 1 and 2 lines, `_firsts` is [0, 3, 4, 6] and `_first_pairs`
        # is [0, 2, 2, 3]. So row 2 is the first pair of run 2, and starts with line 2 + 2.
        self._sentences = index.sentences
        self._firsts = np.array([0, self._lines])
        if index.sentences:
            self._firsts = without_repeats(lines.document_firsts(0, lines.documents))
        self._first_pairs = self._firsts - np.arange(len(self._firsts))
        if store.num_tokens > 2 * self.seq_len * self._lines:
            warn(
                f"A row takes one line or document of {store.path}, so most of its tokens are trimmed. See --sentences."
            )
        if pairs:
            self._rows = int(self._first_pairs[-1])
            self._check_neighbours()

    def _checked(self, fields: Sequence[str]) -> tuple[str, ...]:
        for field in (checked := super()._checked(fields)):
            check_choice(f"With pairs={self.pairs!r}, a field", field, self._offered)
        return checked

    def _check_neighbours(self) -> None:
        where = f"the {self.store.split} split of {self.store.path}"
        order = "input" if self._sentences else self.store.reader.contents.split.order
        fix = "Build it with --sentences, which keeps a document's lines together."
        if order in ("shuffled", "scattered"):
            how = "were shuffled" if order == "shuffled" else "were picked one by one, by --val or a selection"
            raise OptionError(f"The lines of {where} {how}, so neighbours there aren't true pairs. {fix}")
        if order == "gaps":
            warn(f"--val took single lines out of {where}, so about that share of its true pairs skip a line. {fix}")
        if not self._rows:
            raise OptionError(f"No two lines of {where} stand in one document, so there are no pairs.")
        if self.pairs == "nsp" and (len(self._firsts) if self._sentences else self._lines) < 3:
            raise OptionError(f"NSP needs {'a second document' if self._sentences else 'a third line'} in {where}.")

    def __len__(self) -> int:
        have_accelerate_pass_epochs()  # A Trainer asks for the length before its first epoch.
        return self._rows

    def _text_spans(self, lines: np.ndarray) -> np.ndarray:
        """Return the start and the stop of each line, less the store's own framing."""
        spans = np.array(list(map(self.store.reader.boundaries.sequence_span, lines.tolist())), np.int64).reshape(-1, 2)
        opens_document = closes_document = np.ones(len(lines), bool)
        if self._sentences:
            run = self._firsts.searchsorted(lines, "right")
            opens_document = lines == self._firsts[run - 1]
            closes_document = lines + 1 == self._firsts[run]
        prefix_length, suffix_length = self._framing
        spans[:, 0] += np.where(opens_document, prefix_length, 0)
        spans[:, 1] = np.maximum(spans[:, 1] - np.where(closes_document, suffix_length, 0), spans[:, 0])
        return spans

    def _negatives(self, keys: np.ndarray, low: np.ndarray, high: np.ndarray, true: np.ndarray) -> np.ndarray:
        """Draw lines from outside [low, high) that don't read as the true ones do. Failing that, keep the true one."""
        tokens = self.store.reader.stream.slice
        chosen = true.copy()
        undrawn = np.arange(len(keys))
        for attempt in range(_TRIES):
            width = (high - low)[undrawn]
            lines = (hash64(keys[undrawn], _NEGATIVE, attempt) >> 1).astype(np.int64) % (self._lines - width)
            spans = self._text_spans(lines + width * (lines >= low[undrawn]))
            same = np.diff(spans)[:, 0] == np.diff(true[undrawn])[:, 0]
            for i in np.flatnonzero(same):
                same[i] = np.array_equal(tokens(*spans[i].tolist()), tokens(*true[undrawn[i]].tolist()))
            chosen[undrawn[~same]] = spans[~same]
            if not len(undrawn := undrawn[same]):
                break
        return chosen

    def _sides(self, indices: np.ndarray, epochs: np.ndarray | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's key, its untrimmed spans in the shape (rows, sides, 2), and its pair label."""
        keys = hash64(self.seed, epochs, indices)
        if not self.pairs:
            return keys, self._text_spans(indices)[:, None], indices * 0
        run = self._first_pairs.searchsorted(indices, "right") - 1
        lines = indices + run
        sides = np.stack([self._text_spans(lines), self._text_spans(lines + 1)], 1)
        is_false_pair = hash64(keys, _COIN) >> 63 == 1
        if self.pairs == "sop":
            sides[is_false_pair] = sides[is_false_pair, ::-1]
        else:
            low, high = (self._firsts[run], self._firsts[run + 1]) if self._sentences else (lines, lines + 2)
            true = sides[:, 1].copy()
            sides[is_false_pair, 1] = self._negatives(
                keys[is_false_pair], low[is_false_pair], high[is_false_pair], true[is_false_pair]
            )
            is_false_pair &= sides[:, 1, 0] != true[:, 0]
        return keys, sides, is_false_pair

    def _kept(self, sides: np.ndarray) -> np.ndarray:
        """Return how many tokens of each side fit. The longer side gives way first.

        With room for 9 tokens, sides of 3 and 20 keep 3 and 6, and sides of 12 and 20 keep 5 and 4.
        """
        sizes = sides[..., 1] - sides[..., 0]
        room = self.seq_len - 1 - sizes.shape[1]
        if not self.pairs:
            return np.minimum(sizes, room)
        first = np.minimum(sizes[:, 0], np.maximum(room - sizes[:, 1], (room + 1) // 2))
        return np.stack([first, np.minimum(sizes[:, 1], room - first)], 1)

    def trimmed(self, indices: Sequence[int] | np.ndarray, epoch: int = 0) -> np.ndarray:
        """Return how many tokens each of these rows loses in order to fit."""
        sides = self._sides(np.asarray(indices, np.int64), epoch)[1]
        return (sides[..., 1] - sides[..., 0] - self._kept(sides)).sum(1)

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        sides = self._sides(located[:, 0], located[:, 1])[1]
        rows, starts = np.repeat(np.arange(len(sides)), sides.shape[1]), sides[..., 0].ravel()
        yield Spans(None, self.store, rows, starts, starts + self._kept(sides).ravel())

    def _mask(self, keys: np.ndarray, ids: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        """Corrupt `ids` in place, and return the labels. The places with the smallest hashes are chosen."""
        counts = eligible.sum(1)
        wanted = np.minimum(np.maximum((counts * self.mask_prob + 0.5).astype(np.int64), 1), counts)
        hashes = hash64(hash64(keys, _PLACES)[:, None], np.arange(self.seq_len))  # distinct within a row
        np.copyto(hashes, np.uint64((1 << 64) - 1), where=~eligible)
        largest_chosen = np.sort(hashes, 1)[np.arange(len(ids)), wanted - 1]
        chosen = np.flatnonzero((hashes <= largest_chosen[:, None]) & eligible)

        flat_ids = ids.reshape(-1)
        labels = np.full(ids.size, self.ignore_index, np.int32)
        labels[chosen] = flat_ids[chosen]

        # Of ten chosen tokens, eight become [MASK], one becomes a random token, and one stays.
        draws = hash64(hashes.reshape(-1)[chosen], _ACTION)
        action = draws % 10
        random_ids = self._ordinary[(draws >> 16) % len(self._ordinary)]
        unmasked = np.where(action == 8, random_ids, flat_ids[chosen])
        flat_ids[chosen] = np.where(action < 8, self._special_ids["mask"], unmasked)
        return labels.reshape(ids.shape)

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        """Lay out the rows and mask them. For sides of 2 and 1 tokens, and a `seq_len` of 7, the arrays are:

        ids          [CLS]  a  a  [SEP]  b  [SEP]  [PAD]
        separators                3         5
        is_real      1      1  1  1      1  1      0
        is_text      0      1  1  0      1  0      0
        """
        keys, sides, is_false_pair = self._sides(indices, epochs)
        kept, stream = self._kept(sides), self.store.reader.stream
        rows, columns = np.arange(len(keys))[:, None], np.arange(self.seq_len, dtype=np.int32)
        separators = np.cumsum(kept + 1, 1).astype(np.int32)
        is_real = columns <= separators[:, -1:]
        is_text = is_real.copy()
        is_text[:, 0] = False
        is_text[rows, separators] = False

        starts = sides[..., 0].ravel()
        stops = starts + kept.ravel()
        text_ids = stream.gather(starts, stops)
        ids = np.full(is_real.shape, self.pad_id, np.int32)
        ids[:, 0] = self._special_ids["cls"]
        ids[rows, separators] = self._special_ids["sep"]
        ids[is_text] = text_ids

        is_maskable = self._maskable[text_ids]
        if stream.has_mask:
            is_maskable &= stream.scored(starts, stops)
        eligible = np.zeros_like(is_text)
        eligible[is_text] = is_maskable
        fields = {
            "labels": self._mask(keys, ids, eligible),
            "input_ids": ids,
            "attention_mask": is_real,
            "token_type_ids": is_real & (columns > separators[:, :1]),
            **dict.fromkeys(PAIR_LABELS.values(), is_false_pair),
        }
        if self.store.reader.muted is not None:
            is_muted = np.zeros_like(is_text)
            is_muted[is_text] = self.store.reader.is_muted(starts, stops)
            fields["labels"][is_muted] = self.ignore_index
            pair_labels = np.where(is_muted.any(axis=1), self.ignore_index, is_false_pair)
            fields |= dict.fromkeys(PAIR_LABELS.values(), pair_labels)
        return {field: fields[field] for field in self.fields}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"pairs": self.pairs, "mask_prob": self.mask_prob, "mask seed": self.seed}
