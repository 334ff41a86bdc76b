"""Train a tokenizer with `tokenizers`: byte-level BPE, or BERT's WordPiece."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardstore.checks import check_choice
from shardstore.errors import OptionError
from shardstore.tokenizer.structure import PATTERNS

MODELS = ("bpe", "wordpiece")
SPLIT_PATTERNS = ("gpt2", "gpt4", "nanochat")
BERT_MARKERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def _bpe(pattern: str, single_digits: bool) -> Any:
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    steps: list[Any] = []
    if pattern != "gpt2":
        # With one digit a token, either pattern splits as Qwen2's does, which the fast engine runs.
        steps.append(pre_tokenizers.Split(Regex(PATTERNS["qwen2" if single_digits else pattern]), "isolated"))
    elif single_digits:
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, byte_level]) if steps else byte_level
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _wordpiece(single_digits: bool) -> Any:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    words = pre_tokenizers.BertPreTokenizer()
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, digits]) if single_digits else words
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def train(
    texts: Iterable[str],
    *,
    vocab_size: int,
    model: str,
    min_frequency: int,
    special_tokens: Sequence[str] | None,
    single_digits: bool,
    pattern: str,
) -> bytes:
    """Return a tokenizer.json. Special tokens take the lowest ids, and count towards `vocab_size`."""
    from shardstore.tokenizer.kinds.huggingface_file import check_library

    check_library()
    from tokenizers import pre_tokenizers, processors, trainers

    check_choice("model", model, MODELS)
    check_choice("pattern", pattern, SPLIT_PATTERNS)
    if isinstance(special_tokens, str):
        special_tokens = [special_tokens]
    trainer: Any
    shared: dict[str, Any] = {"vocab_size": vocab_size, "min_frequency": min_frequency, "show_progress": False}
    if model == "bpe":
        specials = list(dict.fromkeys(["<|endoftext|>"] if special_tokens is None else special_tokens))
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer = _bpe(pattern, single_digits)
        trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, **shared)
    else:
        specials = list(dict.fromkeys([*BERT_MARKERS, *(special_tokens or [])]))
        tokenizer = _wordpiece(single_digits)
        # A character may take two ids, with and without "##"; rarer ones become [UNK].
        trainer = trainers.WordPieceTrainer(special_tokens=specials, limit_alphabet=vocab_size // 3, **shared)
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    least = len(specials) + (256 if model == "bpe" else 20)
    if vocab_size < least:
        raise OptionError(f"vocab_size must be at least {least}, for the alphabet and the special tokens.")
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str().encode()
