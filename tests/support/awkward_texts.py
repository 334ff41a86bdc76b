"""Texts in which a tokenizer is most likely to go wrong."""

from hypothesis import strategies as st

FRAGMENTS = [*" \n\t\r.,'=#/-", "  ", "\r\n", "the", "Se", "'s", "'LL", "12", "345", "é", "\u0301", "\u0338", "ſ", "Σ"]
FRAGMENTS += ["\u180e", "日本", "。", "한", "\u1161", "\u0600", "\u200d", "\u3000", "\x0b", "\0", "ﬁ", "▁", "🦊", "мир"]
FRAGMENTS += ["</s>", "[SEP]", "<|endoftext|>", "<mask>", "<unk>", "x<think>", "<table>", "\u00a8", "\u0e33", "\x14"]
FRAGMENTS += ["\uff76\uff9e", "\u094d", "क", "\U0001d165", "\u302e", "\x85", "\x1c", "・", "camelCase"]
FRAGMENTS += [" " * 40, "=" * 70]
awkward = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=60).map("".join)
