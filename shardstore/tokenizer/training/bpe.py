"""Train byte-level BPE. The result is the tokenizer.json that `BpeTrainer` in `tokenizers` gives, but far sooner.

1. Split the texts into words, and count those, with one table for each thread.
2. Learn the merges from the counts, in native/c/trainer.c.
3. Number the special tokens, then the 256 bytes in the order of their letters, and then the merges.

The size of the vocabulary only says when step 2 ends. So a smaller vocabulary is the start of a larger one.
"""

import queue
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import orjson
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from shardstore import native
from shardstore.errors import OptionError, TokenizerError, warn
from shardstore.texts import Texts
from shardstore.tokenizer.engines.native import NativeEngine, native_engine, warn_if_not_compiled
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.structure import BYTE_OF, PATTERNS, bytes_of
from shardstore.workers.limits import usable_cores
from shardstore.workers.progress import Bar

SPLIT_PATTERNS = ("gpt2", "gpt4", "nanochat", "o200k")
ALPHABET = sorted(BYTE_OF)
_BYTE_IDS = bytes(np.argsort([BYTE_OF[letter] for letter in ALPHABET]).astype(np.uint8))
_MERGES_AT_ONCE = 64  # Between two calls, the bar moves and Ctrl-C is heard.
_MOST_THREADS = 32  # Each has a table with most of the common words.
Merge = tuple[str, str]


def _expression(pattern: str, single_digits: bool) -> Any:
    """Return the regular expression that a pattern's name stands for, or that `pattern` is itself."""
    if pattern == "o200k" and single_digits:
        return Regex(PATTERNS[pattern].replace(r"\p{N}{1,3}", r"\p{N}"))
    if pattern in SPLIT_PATTERNS:
        # With one digit a token, the other two split as Qwen2's pattern does.
        return Regex(PATTERNS["qwen2" if single_digits else pattern])
    if not isinstance(pattern, str) or not pattern or pattern.replace("_", "").isalnum():
        raise OptionError(
            f"The pattern is one of {', '.join(SPLIT_PATTERNS)}, or a regular expression; got {pattern!r}."
        )
    if single_digits:
        raise OptionError(r"--single-digits is for the named patterns. In your own, match each digit alone with \p{N}.")
    try:
        return Regex(pattern)
    except Exception as error:
        raise OptionError(f"The pattern {pattern!r} is no regular expression: {error}.") from None


def _pre_tokenizer(pattern: str, single_digits: bool) -> Any:
    steps: list[Any] = []
    if pattern != "gpt2":
        steps.append(pre_tokenizers.Split(_expression(pattern, single_digits), "isolated"))
    elif single_digits:
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    return pre_tokenizers.Sequence([*steps, byte_level]) if steps else byte_level


class BpeTrainer:
    """The settings of byte-level BPE. Special tokens take the lowest ids, and count towards the size."""

    def __init__(
        self, pattern: str, single_digits: bool, special_tokens: Sequence[str] | None, min_frequency: int
    ) -> None:
        self.pre_tokenizer = _pre_tokenizer(pattern, single_digits)
        self.special_tokens = list(dict.fromkeys(["<|endoftext|>"] if special_tokens is None else special_tokens))
        self.min_frequency = min_frequency
        self.least_size = len(self.special_tokens) + len(ALPHABET)
        self._check_apart(ALPHABET)

    def _check_apart(self, tokens: Iterable[str]) -> None:
        """Refuse a special token that is spelled as one of these ordinary ones, since the two would be one id."""
        for token in sorted(set(tokens).intersection(self.special_tokens)):
            raise OptionError(
                f"The special token {token!r} would share its id with the ordinary text {bytes_of(token)!r}. Choose a "
                "spelling that is never one word, such as <|name|>."
            )

    def cuts_at_marks(self) -> bool:
        """Return whether the pattern cuts a word at a combining mark, as in the Hindi syllable "ki"."""
        return len(self.pre_tokenizer.pre_tokenize_str("\u0915\u093f")) > 1

    def _around(self, model: Any) -> Any:
        tokenizer = Tokenizer(model)
        tokenizer.pre_tokenizer = self.pre_tokenizer
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer

    def _file(self, merges: list[Merge]) -> bytes:
        """Return the tokenizer.json that has these merges."""
        learned = [left + right for left, right in merges]
        self._check_apart(learned)
        vocabulary = {token: number for number, token in enumerate([*self.special_tokens, *ALPHABET, *learned])}
        tokenizer = self._around(models.BPE(vocabulary, merges))
        tokenizer.add_special_tokens(self.special_tokens)
        return tokenizer.to_str().encode()

    def merges_by_reference(self, batches: Iterable[Texts], count: int) -> list[Merge]:
        """Learn the merges in `tokenizers`, which is the reference, and the only way without the extension."""
        tokenizer = self._around(models.BPE())
        options: dict[str, Any] = {
            "min_frequency": self.min_frequency,
            "initial_alphabet": ALPHABET,
            "show_progress": False,
        }
        tokenizer.train_from_iterator(
            map(list, batches), trainers.BpeTrainer(vocab_size=len(ALPHABET) + count, **options)
        )
        return [(left, right) for left, right in orjson.loads(tokenizer.to_str())["model"]["merges"]]

    def _count_by_reference(self, counts: Any, texts: Iterable[str]) -> None:
        words = Counter(word for text in texts for word, _ in self.pre_tokenizer.pre_tokenize_str(text))
        spellings = Texts.of_bytes([bytes(map(BYTE_OF.__getitem__, word)) for word in words])
        native.extension.add_words(counts, spellings, np.array(list(words.values()), np.uint64))

    def _count(self, batches: Iterable[Texts], engine: NativeEngine | None) -> Any:
        """Return a table with the words of all the texts."""
        threads = min(usable_cores(), _MOST_THREADS)
        tables: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(threads):
            tables.put(native.extension.new_word_counts())

        def count(texts: Texts) -> None:
            counts = tables.get()
            try:
                self._count_by_reference(counts, texts[engine.count_words(counts, texts)] if engine else texts)
            finally:
                tables.put(counts)

        with ThreadPoolExecutor(threads) as pool:
            running: deque[Future[None]] = deque()
            for texts in batches:
                running.append(pool.submit(count, texts))
                if len(running) > threads:  # So only a few batches are in memory.
                    running.popleft().result()
            for future in running:
                future.result()
        total = tables.get()
        while not tables.empty():
            native.extension.move_counts(total, tables.get())
        return total

    def merges_of_words(self, counts: Any, count: int, progress: bool) -> list[Merge]:
        """Learn up to so many merges from a table of words."""
        try:
            trainer = native.extension.new_trainer(counts, _BYTE_IDS, min(self.min_frequency, (1 << 64) - 1))
        except ValueError:
            raise TokenizerError("The sample's distinct words exceed the limit of 4 GB. Lower --sample-size.") from None
        tokens = list(ALPHABET)
        merges: list[Merge] = []
        bar = Bar("Merging", count, progress, unit="merges")
        while found := native.extension.train_further(trainer, min(_MERGES_AT_ONCE, count - len(merges))):
            for left, right in np.frombuffer(found, np.uint32).reshape(-1, 2).tolist():
                merges.append((tokens[left], tokens[right]))
                tokens.append(tokens[left] + tokens[right])
            bar.show(len(merges))
        bar.close()
        return merges

    def _merges(self, batches: Iterable[Texts], count: int, progress: bool) -> list[Merge]:
        bare = self._around(models.BPE({letter: number for number, letter in enumerate(ALPHABET)}, []))
        untrained = HuggingFaceTokenizer(bare.to_str().encode(), {}, "The new tokenizer")
        if not native.IS_COMPILED:
            warn_if_not_compiled(untrained)
            return self.merges_by_reference(batches, count)
        engine = native_engine(untrained, parse=False)
        if engine is None:
            warn("The native engine can't run this pattern, so training and building will be many times slower.")
        return self.merges_of_words(self._count(batches, engine), count, progress)

    def train(self, batches: Iterable[Texts], sizes: list[int], progress: bool) -> list[bytes]:
        """Return a tokenizer.json for each size of the vocabulary."""
        merges = self._merges(batches, max(sizes) - self.least_size, progress)
        return [self._file(merges[: size - self.least_size]) for size in sizes]
