"""Keep conversations of two formats out of one store. Their ids look alike, and a model would learn both."""

from itertools import zip_longest
from typing import Any

import orjson

from shardstore.errors import BuildError
from shardstore.format.serialize import checksum, json_bytes
from shardstore.format.stored import read_history, read_index, read_listed
from shardstore.storage.base import Storage

ChatFormat = dict[str, Any]  # {"chat template": its source}, or {"role spec": the spec}
_CONFIG = "tokenizer_config.json"
# How many characters a refusal shows around the first difference.
_SHOWN_BEFORE = 40
_SHOWN_AFTER = 160


def _from_signature(storage: Storage, signature: dict[str, Any]) -> ChatFormat | None:
    """Work out the chat format of a build by version 0.1.0, or return None.

    That version recorded a build's options, and only a checksum of its template.
    """
    if "--messages-field" not in signature:
        return None
    if "--roles" in signature:
        return {"role spec": signature["--roles"]}
    files = read_index(storage).files
    if signature["tokenizer files"] != checksum(json_bytes(files)):
        return None  # It was appended with a template that the store didn't keep.
    config = orjson.loads(read_listed(storage, _CONFIG, files[_CONFIG]))
    return {"chat template": config["chat_template"]}


def stored_chat_format(storage: Storage) -> ChatFormat | None:
    """Return the format of a store's conversations, or None if it has none or build.json doesn't tell."""
    for record in read_history(storage):
        if found := record.get("chat_format") or _from_signature(storage, record.get("signature", {})):
            return found
    return None


def _excerpt(text: str, position: int) -> str:
    start, stop = max(position - _SHOWN_BEFORE, 0), position + _SHOWN_AFTER
    return ("..." if start else "") + text[start:stop] + ("..." if stop < len(text) else "")


def _described(chat_format: ChatFormat) -> tuple[str, str]:
    ((kind, value),) = chat_format.items()
    return kind, orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def common_chat_format(formats: dict[str, ChatFormat | None]) -> ChatFormat | None:
    """Return the one format among these, which are keyed by who has them. If there are two, raise and show both."""
    known = [(owner, chat_format) for owner, chat_format in formats.items() if chat_format]
    if not known:
        return None
    first_owner, first = known[0]
    first_kind, first_text = _described(first)
    for owner, chat_format in known[1:]:
        kind, text = _described(chat_format)
        if text != first_text:
            pairs = enumerate(zip_longest(first_text, text))
            position = next(i for i, (expected, found) in pairs if expected != found)
            raise BuildError(
                "One store can't hold conversations in two formats:",
                f"  {first_owner} has the {first_kind} {_excerpt(first_text, position)}",
                f"  {owner} has the {kind} {_excerpt(text, position)}",
                "Build both with the same template or --roles, or keep them in two stores.",
            )
    return first
