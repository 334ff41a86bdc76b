"""The sentinels of fill-in-the-middle, and the order in which each family of models puts them around the parts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from shardstore.errors import OptionError
from shardstore.tokenizer.base import Tokenizer

Item = int | Literal["prefix", "suffix", "middle"]  # a sentinel's id, or a part of the text
# The spellings that go before the prefix, the suffix and the middle.
_FAMILIES = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen Coder, CodeGemma, cl100k
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # Code Llama
    ("<\uff5cfim\u2581begin\uff5c>", "<\uff5cfim\u2581hole\uff5c>", "<\uff5cfim\u2581end\uff5c>"),  # DeepSeek
)
_CODE_LLAMA_END = "\u2581<EOT>"


class Sentinels(NamedTuple):
    psm: tuple[Item, ...]
    spm: tuple[Item, ...]
    end: int | None = None  # It follows every middle, if the family has another id for that than the EOS.

    @property
    def ids(self) -> list[int]:
        return [item for item in (*self.psm, self.end) if isinstance(item, int)]


def _id_of(tokenizer: Tokenizer, spelling: str) -> int | None:
    """Return the id of a token. Many vocabularies list their sentinels as added tokens that aren't special."""
    return tokenizer.id_of(spelling) if hasattr(tokenizer, "id_of") else tokenizer.special_tokens.get(spelling)


def _usual(prefix: int, suffix: int, middle: int, end: int | None = None) -> Sentinels:
    psm: tuple[Item, ...] = (prefix, "prefix", suffix, "suffix", middle, "middle")
    return Sentinels(psm, (prefix, suffix, "suffix", middle, "prefix", "middle"), end)


def find_sentinels(tokenizer: Tokenizer, given: Sequence[str] | None) -> Sentinels:
    """Return the sentinels with the three `given` spellings, or else those of the tokenizer's family."""
    if given is not None and (isinstance(given, str) or len(set(given)) != 3 or len(given) != 3):
        raise OptionError(
            f"sentinels are three different tokens: for the prefix, the suffix and the middle; got {given!r}."
        )
    for spellings in _FAMILIES if given is None else [given]:
        prefix, suffix, middle = (_id_of(tokenizer, spelling) for spelling in spellings)
        if prefix is not None and suffix is not None and middle is not None:
            return _usual(prefix, suffix, middle, _id_of(tokenizer, _CODE_LLAMA_END))
    prefix, suffix = _id_of(tokenizer, "[PREFIX]"), _id_of(tokenizer, "[SUFFIX]")
    if given is None and prefix is not None and suffix is not None:  # Codestral has only this one order.
        layout: tuple[Item, ...] = (suffix, "suffix", prefix, "prefix", "middle")
        return Sentinels(layout, layout)
    lack = "no sentinels of a known family" if given is None else f"not all of the tokens {tuple(given)}"
    raise OptionError(
        f"{tokenizer.name} has {lack}. Give sentinels=(PREFIX, SUFFIX, MIDDLE), with three of its special tokens."
    )
