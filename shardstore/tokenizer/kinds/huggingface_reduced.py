"""Make a `tokenizers` model that has only the tokens which some texts need. spellings.py says why that works.

The model comes from the tokenizer.json's own vocabulary and merges, and never from the native engine's tables.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardstore.tokenizer.compiled import Contents
from shardstore.tokenizer.kinds.huggingface_file import load_spec
from shardstore.tokenizer.spellings import Spellings, Substrings, find_kept, to_contents
from shardstore.tokenizer.structure import BYTE_OF, Spec, is_byte_level

_SPELLING_OF_BYTE = {byte: character for character, byte in BYTE_OF.items()}
_FALLBACK_TOKENS = "".join(f"<0x{byte:02X}>" for byte in range(256))


def vocabulary_to_keep(model: Spec, vocab: dict[str, int], merges: list[str]) -> Contents:
    """Return what `reduced_reference` needs of a model."""
    tokens = Spellings.of(vocab)
    ids = np.fromiter(vocab.values(), np.int32, len(vocab))
    contents = to_contents("token", tokens, tokens.hashes()) | {"token ids": ids}
    if isinstance(model["vocab"], list):  # Unigram, whose lowest score decides that of the unknown token
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        unknown, lowest = model["vocab"][model["unk_id"]][0], model["vocab"][scores.argmin()][0]
        return contents | {"token scores": scores[ids], "always needed": unknown + lowest}

    # A merge is needed where its two halves stand together, so its hash leaves out the space between them.
    spaced = Spellings.of(merges)
    spaces_before = np.arange(len(merges))
    merged = Spellings(
        spaced.codes[spaced.codes != ord(" ")], spaced.starts - spaces_before, spaced.stops - spaces_before - 1
    )
    always_needed = (model.get("unk_token") or "") + (_FALLBACK_TOKENS if model.get("byte_fallback") else "")
    return contents | to_contents("merge", spaced, merged.hashes()) | {"always needed": always_needed}


def outline_reference(spec: Spec) -> Any:
    """Return a `tokenizers.Tokenizer` with all the steps and settings of this one, and no vocabulary."""
    is_unigram = spec["model"]["type"] == "Unigram"
    empty = {"vocab": [], "unk_id": None} if is_unigram else {"vocab": {}, "merges": []}
    return load_spec(spec | {"added_tokens": [], "model": spec["model"] | empty})


def _as_spelled(texts: Sequence[str], spec: Spec, normalizer: Any) -> str:
    """Return one text that has all of these as the vocabulary would spell them.

    It may lack a stretch, such as a space that the reference puts after an added token. The reduced model then disagrees
    with the native engine, and the whole one decides.
    """
    normalized = " " + " ".join(map(normalizer.normalize_str, texts) if normalizer else texts)
    if is_byte_level(spec):
        return normalized.encode().decode("latin-1").translate(_SPELLING_OF_BYTE)
    with_single_spaces = " " + " ".join(normalized.split())  # for those that take any whitespace as a space
    return (normalized + with_single_spaces).replace(" ", "\u2581")


def _reduced_model(model: Spec, kept: Contents, substrings: Substrings) -> tuple[Spec, list[int]]:
    """Return the model with its tokens numbered anew, and the true id of each."""
    numbers, tokens = find_kept(kept, "token", substrings)
    true_ids = kept["token ids"][numbers].tolist()
    if model["type"] == "Unigram":
        scored = list(zip(tokens, kept["token scores"][numbers].tolist()))
        return model | {"vocab": scored, "unk_id": true_ids.index(model["unk_id"])}, true_ids
    vocab = dict(zip(tokens, range(len(tokens))))
    pairs = (merge.split(" ") for merge in find_kept(kept, "merge", substrings)[1])
    merges = [(left, right) for left, right in pairs if left in vocab and right in vocab and left + right in vocab]
    return model | {"vocab": vocab, "merges": merges}, true_ids


def reduced_reference(spec: Spec, kept: Contents, normalizer: Any, texts: Sequence[str]) -> tuple[Any, np.ndarray]:
    """Return a `tokenizers.Tokenizer` for just these texts, and the true id for each of its own."""
    substrings = Substrings(_as_spelled(texts, spec, normalizer) + kept["always needed"])
    model, true_ids = _reduced_model(spec["model"], kept, substrings)
    joined = "".join(texts)
    added = [token for token in spec["added_tokens"] if token["normalized"] or token["content"] in joined]
    reference = load_spec(spec | {"added_tokens": added, "model": model})
    id_table = np.array(true_ids + [0] * len(added), np.int64)
    for token in added:
        id_table[reference.token_to_id(token["content"])] = token["id"]
    return reference, id_table
