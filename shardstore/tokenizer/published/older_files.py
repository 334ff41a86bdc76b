"""Make a tokenizer.json from the files that came before it: vocab.json with merges.txt, or vocab.txt.

They don't say how a text is cut into words. The configuration's class does, and an unknown class is refused.
"""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import Tokenizer, is_failure
from shardstore.tokenizer.published.configuration import Configuration, needs_conversion, read_object, read_text
from shardstore.tokenizer.published.configured import configured_huggingface
from shardstore.tokenizer.structure import BYTE_OF, PATTERNS

_GPT2 = {"gpt2", "gptneo", "gptj", "gptbigcode", "codegen", "opt", "whisper"}
_ROBERTA = {"roberta", "bart", "longformer", "led", "mvp"}
_QWEN = {"qwen2", "qwen2moe", "qwen3", "qwen3moe"}
_BERT = {"", "bert", "distilbert", "electra", "mobilebert", "squeezebert", "convbert", "layoutlm", "lxmert", "ernie"}
_GPT2_MARKERS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>")
_ROBERTA_MARKERS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_ROBERTA_MARKERS |= {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
_BERT_MARKERS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_LARGEST_UNNAMED = 100_000  # Larger vocabularies are later than GPT-2's way of cutting words.


def _lines(path: Path) -> list[str]:
    return read_text(path).removesuffix("\n").split("\n")


def _family_of_bpe(folder: Path, vocab: dict[str, int]) -> str:
    """Return the family that the configuration names, or else the one that the vocabulary looks like.

    Raise if it isn't known how that family cuts a text into words.
    """
    family = Configuration.of(folder).family
    if family in _GPT2 | _ROBERTA | _QWEN:
        return family
    if family:
        raise needs_conversion(folder, f"shardstore doesn't know how the class {family!r} cuts a text into words")
    marks_word_ends = sum(spelling.endswith(("</w>", "@@")) for spelling in vocab) > len(vocab) // 100
    is_byte_level = 2 * sum(BYTE_OF.keys() >= set(spelling) for spelling in vocab) > len(vocab)
    if marks_word_ends or not is_byte_level or len(vocab) > _LARGEST_UNNAMED:
        raise needs_conversion(folder, "no configuration says how a text is cut into words")
    return "roberta" if "<mask>" in vocab else "gpt2"


def from_vocab_and_merges(folder: Path, name: str) -> Tokenizer:
    vocab = read_object(folder / "vocab.json")
    family = _family_of_bpe(folder, vocab)
    markers = _ROBERTA_MARKERS if family in _ROBERTA else _GPT2_MARKERS
    defaults: dict[str, Any] = {key: spelling for key, spelling in markers.items() if spelling in vocab}
    if family in _QWEN:
        defaults = {"eos_token": "<|endoftext|>"}
    configuration = Configuration.of(folder, defaults | {"add_bos_token": family in _ROBERTA})
    lines = [line for line in _lines(folder / "merges.txt") if line and not line.startswith("#version")]
    merges: list[Any] = [tuple(line.split(" ")) for line in lines]
    try:
        backend = tokenizers.Tokenizer(models.BPE(vocab, merges))
    except BaseException as error:
        if not is_failure(error):
            raise
        raise TokenizerError(f"vocab.json and merges.txt in {folder} don't make a tokenizer: {error}") from None
    add_space = bool(configuration.settings.get("add_prefix_space"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_space, use_regex=family not in _QWEN)
    if family in _QWEN:
        split = pre_tokenizers.Split(tokenizers.Regex(PATTERNS["qwen2"]), "isolated")
        backend.normalizer = normalizers.NFC()
        backend.pre_tokenizer = pre_tokenizers.Sequence([split, backend.pre_tokenizer])
    backend.decoder = decoders.ByteLevel()
    return configured_huggingface(backend.to_str().encode(), configuration, name)


def from_word_list(path: Path, name: str) -> Tokenizer:
    """Load a vocab.txt, which has one token on each line, as BERT's WordPiece."""
    folder = path.parent
    vocab = {spelling: token for token, spelling in enumerate(_lines(path))}
    defaults = {key: spelling for key, spelling in _BERT_MARKERS.items() if spelling in vocab}
    configuration = Configuration.of(folder, defaults | {"add_bos_token": "[CLS]" in vocab})
    settings = configuration.settings
    if configuration.family not in _BERT or "[UNK]" not in vocab or not settings.get("do_basic_tokenize", True):
        raise needs_conversion(folder, f"its {path.name} is not known to be WordPiece as BERT has it")
    is_cased = any(spelling.isascii() and spelling.isalpha() and not spelling.islower() for spelling in vocab)
    backend = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=bool(settings.get("tokenize_chinese_chars", True)),
        strip_accents=settings.get("strip_accents"),
        lowercase=bool(settings.get("do_lower_case", not is_cased)),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return configured_huggingface(backend.to_str().encode(), configuration, name)
