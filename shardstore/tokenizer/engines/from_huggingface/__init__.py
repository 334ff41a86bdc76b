"""Read a tokenizer.json. It must be of one of three families, each with a module here:

    byte_level   BPE over bytes, split by regular expressions: GPT-2, Llama 3, Qwen, DeepSeek
    metaspace    converted from SentencePiece, with U+2581 for a space: Llama 2, Mistral, Gemma, T5, XLM-R
    bert         WordPiece, split at spaces and punctuation

Settings are read from the loaded reference, not from the file, so that defaults and old spellings are settled.
"""

from shardstore.tokenizer.engines.from_huggingface import bert, byte_level, metaspace
from shardstore.tokenizer.engines.from_huggingface.parts import Parts
from shardstore.tokenizer.engines.recipe import Recipe
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer


def read(tokenizer: HuggingFaceTokenizer, parse: bool) -> Recipe:
    parts = Parts(tokenizer, parse)
    if any(step["type"] == "ByteLevel" for step in parts.pre_tokenizers):
        return byte_level.read(parts)
    if parts.algorithm == "WordPiece":
        return bert.read(parts)
    return metaspace.read(parts)
