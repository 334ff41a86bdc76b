"""Train BERT's WordPiece in `tokenizers`, so that the same text always gives the same vocabulary.

Left to itself, that trainer numbers its first tokens in the order of a hash table. Those numbers break its ties, so no
two runs agree. Here the first tokens are worked out beforehand, and handed to it in order.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from shardstore.errors import OptionError
from shardstore.texts import Texts

BERT_MARKERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_GOES_ON = "##"  # It starts each token that continues a word.
_WORDS_AT_ONCE = 1000


class WordPieceTrainer:
    """The settings of a cased WordPiece. Special tokens take the lowest ids, and count towards the size."""

    def __init__(self, single_digits: bool, special_tokens: Sequence[str] | None, min_frequency: int) -> None:
        self.single_digits = single_digits
        self.special_tokens = list(dict.fromkeys([*BERT_MARKERS, *(special_tokens or [])]))
        self.min_frequency = min_frequency
        self.least_size = len(self.special_tokens) + 20
        split = self._around(None).pre_tokenizer.pre_tokenize_str
        for token in self.special_tokens:
            if [word for word, _ in split(token.removeprefix(_GOES_ON))] == [token.removeprefix(_GOES_ON)]:
                raise OptionError(
                    f"The special token {token!r} is one word, so ordinary text would get its id. Choose a spelling "
                    "such as [NAME]."
                )

    def cuts_at_marks(self) -> bool:
        return False

    def _around(self, vocabulary: dict[str, int] | None) -> Any:
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        words = pre_tokenizers.BertPreTokenizer()
        digits = pre_tokenizers.Digits(individual_digits=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, digits]) if self.single_digits else words
        tokenizer.decoder = decoders.WordPiece()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        return tokenizer

    def _characters(self, batches: Iterable[Texts]) -> tuple[list[str], set[str]]:
        """Return the characters from the commonest to the rarest, and those that occur after a word's first."""
        tokenizer = self._around(None)
        stretches: Counter[str] = Counter()  # between spaces
        for texts in batches:
            for text in texts:
                stretches.update(tokenizer.normalizer.normalize_str(text).split())
        counts: Counter[str] = Counter()
        for stretch, times in stretches.items():
            for character in stretch:
                counts[character] += times
        distinct = list(stretches)
        later: set[str] = set()
        for first in range(0, len(distinct), _WORDS_AT_ONCE):
            for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(" ".join(distinct[first : first + _WORDS_AT_ONCE])):
                later.update(word[1:])
        return sorted(counts, key=lambda character: (-counts[character], character)), later

    def _file(self, batches: Iterable[Texts], size: int, alphabet: list[str], later: set[str]) -> bytes:
        first_tokens = [*self.special_tokens, *alphabet, *(_GOES_ON + letter for letter in alphabet if letter in later)]
        options: dict[str, Any] = {"vocab_size": size, "min_frequency": self.min_frequency, "show_progress": False}
        options |= {"special_tokens": first_tokens, "initial_alphabet": alphabet, "limit_alphabet": len(alphabet)}
        trained = self._around(None)
        trained.train_from_iterator(map(list, batches), trainers.WordPieceTrainer(**options))
        tokenizer = self._around(trained.get_vocab(with_added_tokens=False))  # Here the first tokens aren't special.
        tokenizer.add_special_tokens(self.special_tokens)
        return tokenizer.to_str().encode()

    def train(self, batches: Iterable[Texts], sizes: list[int], progress: bool) -> list[bytes]:
        """Return a tokenizer.json for each size. It goes through `batches` once, and then once more for each size."""
        characters, later = self._characters(batches)
        # A character may take two ids, with and without "##". Rarer ones become [UNK].
        most_characters = [min(size // 3, (size - len(self.special_tokens)) // 2) for size in sizes]
        return [
            self._file(batches, size, sorted(characters[:most]), later) for size, most in zip(sizes, most_characters)
        ]
