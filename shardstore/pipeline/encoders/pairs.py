"""Prompts with one answer or two, as plain texts."""

import numpy as np

from shardstore.chat.notes import EQUAL_SIDES, NO_SHARED_PROMPT, Note
from shardstore.errors import OptionError, RecordError
from shardstore.inputs.tally import Tally
from shardstore.native.arrays import join_ranges
from shardstore.pipeline.encoders.base import Encoder
from shardstore.pipeline.encoders.extras import Record, records_of
from shardstore.pipeline.options import BuildOptions
from shardstore.ranges import offsets_of
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer, unflatten
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.composite import CompositeTokenizer


def _texts_of(records: list[Record]) -> list[tuple[str, ...]]:
    """Return the main fields of each record. Raise if one of them isn't a text."""
    for fields, _ in records:
        for value in fields:
            if not isinstance(value, str):
                raise RecordError(f"a field holds {value!r:.60}, not text. If these are messages, give --as-chat")
    return [fields for fields, _ in records]


def _separator_of(tokenizer: Tokenizer, text: str | None) -> tuple[list[int], int]:
    """Return the ids between a prompt and its completion, and how many bytes of text they stand for."""
    if text is None and "sep" in tokenizer.special_ids:
        return [tokenizer.special_ids["sep"]], 0
    text = "\n" if text is None else text
    if text in tokenizer.special_tokens:
        return [tokenizer.special_tokens[text]], 0
    # Encoded as it would be after other text: at a text's start, some tokenizers put a space before it.
    lead = tokenizer.encode("a")
    with_lead = tokenizer.encode("a" + text, special_text="parse")
    keeps_lead = with_lead[: len(lead)] == lead
    ids = with_lead[len(lead) :] if keeps_lead else tokenizer.encode(text, special_text="parse")
    if text and not ids:
        raise OptionError(f"{tokenizer.name} makes no token of {text!r}. Give another --pair-separator.")
    return ids, int(tokenizer.token_bytes[ids].sum())


class PairEncoder(Encoder):
    """Encodes a prompt, a separator and a completion, and scores only the last. It has an engine for each side."""

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, engines: list[Engine]) -> None:
        super().__init__(tokenizer, options, tally, engines)
        self.separator, self.separator_size = _separator_of(tokenizer, options.pair_separator)
        self.id_offsets = tokenizer.offsets if isinstance(tokenizer, CompositeTokenizer) else {}

    def _encode_side(self, engine: Engine, texts: Texts, side: str) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = engine.encode(texts)
        return ids.astype(self.dtype) + self.id_offsets.get(side, 0), lengths

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        records, notes = records_of(documents, self.options)
        values = _texts_of(records)
        prompts, completions = map(Texts.of, zip(*values))
        prompt_ids, prompt_lengths = self._encode_side(self.engines[0], prompts, "prompt")
        completion_ids, completion_lengths = self._encode_side(self.engines[1], completions, "completion")

        # All the ids stand in one array, and each pair is three runs of it. `lengths` and `starts` are (pairs, 3).
        ids = np.concatenate([prompt_ids, np.array(self.separator, self.dtype), completion_ids])
        separator_lengths = np.full(len(values), len(self.separator))
        lengths = np.stack([prompt_lengths, separator_lengths, completion_lengths], axis=1)
        prompt_starts = offsets_of(prompt_lengths)[:-1]
        separator_starts = np.full(len(values), len(prompt_ids))
        completion_starts = offsets_of(completion_lengths)[:-1] + len(prompt_ids) + len(self.separator)
        starts = np.stack([prompt_starts, separator_starts, completion_starts], axis=1)

        joined = join_ranges(ids, starts.ravel(), (starts + lengths).ravel())
        mask = np.repeat(np.tile([False, False, True], len(values)), lengths.ravel())
        text_sizes = prompts.sizes + self.separator_size + completions.sizes
        self._report(notes + self._notes_on_spelling(prompts, completions))
        return documents.with_tokens(TokenBatch.from_lengths(joined, lengths.sum(axis=1), mask), text_sizes)


def _shared_length(first: np.ndarray, *others: np.ndarray) -> int:
    """Return the length of the prefix that all the arrays have in common.

    >>> _shared_length(np.array([5, 6, 7]), np.array([5, 6, 8, 9]))
    2
    """
    length = len(first)
    for other in others:
        length = min(length, len(other))
        differences = np.flatnonzero(first[:length] != other[:length])
        length = int(differences[0]) if len(differences) else length
    return length


def notes_on_preferences(pairs: TokenBatch) -> list[Note]:
    """Return a note for each preference pair that teaches nothing, or not what it seems to."""
    assert pairs.mask is not None
    ids, masks = unflatten((pairs.ids, pairs.lengths)), unflatten((pairs.mask, pairs.lengths))
    found = []
    for chosen, rejected, chosen_mask, rejected_mask in zip(ids[::2], ids[1::2], masks[::2], masks[1::2]):
        if np.array_equal(chosen[chosen_mask], rejected[rejected_mask]):
            found.append(EQUAL_SIDES)
        elif not _shared_length(chosen[:1], rejected[:1]):
            found.append(NO_SHARED_PROMPT)
    return found


class TextPreferenceEncoder(Encoder):
    """Encodes a preference pair of plain texts as two sequences: the chosen side and the rejected one.

    Each answer goes straight on from the prompt, and is encoded with it, as TRL does. The prompt's last token may merge
    with an answer's first, so loss starts where the ids first differ. Without a prompt field, the prompt is all that
    the two answers have in common.
    """

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        records, notes = records_of(documents, self.options)
        values = _texts_of(records)
        engine = self.engines[0]
        texts = ["".join(prompt) + answer for *prompt, chosen, rejected in values for answer in (chosen, rejected)]
        sides = Texts.of(texts)
        ids, lengths = engine.encode(sides)
        by_side = unflatten((ids, lengths))
        compared = [by_side[::2], by_side[1::2]]  # the chosen sides, and the rejected ones
        if self.options.prompt_field:
            prompts = [prompt for prompt, _, _ in values]
            compared.append(unflatten(engine.encode(prompts)))
        prompt_lengths = np.repeat(list(map(_shared_length, *compared)), 2)
        if not self.framing.suffix and (prompt_lengths == lengths).any():
            raise RecordError("an answer is empty, so with no EOS it has nothing to score")

        run_lengths = np.stack([prompt_lengths, lengths - prompt_lengths], axis=1)
        mask = np.repeat(np.tile([False, True], len(lengths)), run_lengths.ravel())
        tokens = TokenBatch(ids.astype(self.dtype), lengths, np.full(len(values), 2), mask)
        self._report(notes + self._notes_on_spelling(sides[::2], sides[1::2]) + notes_on_preferences(tokens))
        return documents.with_tokens(tokens, sides.sizes.reshape(-1, 2).sum(axis=1))
