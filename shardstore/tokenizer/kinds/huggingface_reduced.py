"""Make a `tokenizers` model that has only the tokens which some texts need. spellings.py says why that works.

The model comes from the tokenizer.json's own vocabulary and merges, and never from the native engine's tables.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardstore.tokenizer.compiled import Contents
from shardstore.tokenizer.kinds.huggingface_file import load_spec
from shardstore.tokenizer.spellings import Spellings, Substrings, find_kept_tokens, kept_tokens, tokens_to_keep
from shardstore.tokenizer.structure import SPACE_MARK, Spec, is_byte_level, spelled

_FALLBACK_TOKENS = "".join(f"<0x{byte:02X}>" for byte in range(256))


def vocabulary_to_keep(model: Spec, vocab: dict[str, int], merges: list[str]) -> Contents:
    """Return what `reduced_reference` needs of a model."""
    contents = tokens_to_keep(vocab)
    if isinstance(model["vocab"], list):  # Unigram, whose lowest score decides that of the unknown token
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        unknown, lowest = model["vocab"][model["unk_id"]][0], model["vocab"][scores.argmin()][0]
        return contents | {"token scores": scores[contents["token ids"]], "always needed": unknown + lowest}

    halves, tokens = Spellings.of_merges(merges), kept_tokens(contents)
    spaces_before = 2 * np.arange(len(merges))
    starts, stops = halves.starts[::2] - spaces_before, halves.stops[1::2] - spaces_before - 1
    results = Spellings(halves.codes[halves.codes != ord(" ")], starts, stops)
    contents |= {"merge halves": halves.places_among(tokens), "merge results": results.places_among(tokens)}
    always_needed = (model.get("unk_token") or "") + (_FALLBACK_TOKENS if model.get("byte_fallback") else "")
    return contents | {"always needed": always_needed}


def outline_reference(spec: Spec) -> Any:
    """Return a `tokenizers.Tokenizer` with all the steps and settings of this one, and no vocabulary."""
    is_unigram = spec["model"]["type"] == "Unigram"
    empty: Spec = {"vocab": [], "unk_id": None} if is_unigram else {"vocab": {}, "merges": []}
    return load_spec(spec | {"added_tokens": [], "model": spec["model"] | empty})


def _as_spelled(texts: Sequence[str], spec: Spec, normalizer: Any) -> str:
    """Return one text that has all of these as the vocabulary would spell them.

    It may lack a stretch, such as a space that the reference puts after an added token. The reduced model then
    disagrees with the native engine, and the whole one decides.
    """
    normalized = " " + " ".join(map(normalizer.normalize_str, texts) if normalizer else texts)
    if is_byte_level(spec):
        return spelled(normalized.encode())
    with_single_spaces = " " + " ".join(normalized.split())  # for those that take any whitespace as a space
    return (normalized + with_single_spaces).replace(" ", SPACE_MARK)


def _reduced_model(model: Spec, kept: Contents, substrings: Substrings) -> tuple[Spec, list[int]]:
    """Return the model with its tokens numbered anew, and the true id of each."""
    numbers, tokens = find_kept_tokens(kept, substrings)
    true_ids = kept["token ids"][numbers].tolist()
    if model["type"] == "Unigram":
        scored = list(zip(tokens, kept["token scores"][numbers].tolist()))
        return model | {"vocab": scored, "unk_id": true_ids.index(model["unk_id"])}, true_ids

    new_ids = np.full(len(kept["token ids"]), -1, np.int32)  # by a token's place in the whole vocabulary
    new_ids[numbers] = np.arange(len(tokens))
    is_needed = (new_ids >= 0).take(kept["merge results"])
    halves = new_ids[kept["merge halves"].reshape(-1, 2)[np.flatnonzero(is_needed)]]
    lefts, rights = np.array(tokens, object)[halves[(halves >= 0).all(axis=1)].T].tolist()
    return model | {"vocab": dict(zip(tokens, range(len(tokens)))), "merges": list(zip(lefts, rights))}, true_ids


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
