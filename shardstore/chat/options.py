"""Read the two options that shape a chat template: its file, and its settings."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardstore.chat.canonical import read_settings
from shardstore.errors import OptionError, RecordError

_CONSTANTS = {"true": True, "false": False, "none": None}


def _is_template(text: Any) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def read_template(value: Any) -> str:
    """Return a template's source, given that source, a Jinja file, or a JSON file with the key `chat_template`."""
    if _is_template(value):
        return value
    try:
        source = Path(value).expanduser().read_text("utf-8-sig")
        if os.fspath(value).lower().endswith(".json"):
            source = json.loads(source)["chat_template"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        message = f"Can't read the chat template {value!r:.200}: {error}. Give a Jinja file in UTF-8."
        raise OptionError(message) from None
    if not _is_template(source):
        raise OptionError(f"{value} holds no Jinja template.")
    return source


def _setting(word: Any) -> tuple[str, Any]:
    """Split KEY=VALUE into its key and its value. The value is read as JSON if it can be, and else as a string.

    >>> _setting("enable_thinking=false"), _setting("budget=512"), _setting("effort=low")
    (('enable_thinking', False), ('budget', 512), ('effort', 'low'))
    """
    key, sign, text = str(word).partition("=")
    if not sign or not key.strip().isidentifier():
        raise OptionError(f"--template-arg takes KEY=VALUE, such as enable_thinking=false; got {word!r}.")
    try:
        return key.strip(), json.loads(text)
    except ValueError:
        return key.strip(), _CONSTANTS.get(text.strip().lower(), text)


def read_template_args(value: Any) -> dict[str, Any] | None:
    """Return a template's settings, from a mapping or from KEY=VALUE words, or None if there are none."""
    if not isinstance(value, Mapping):
        value = dict(map(_setting, value if isinstance(value, list | tuple) else [value]))
    try:
        return read_settings(json.loads(json.dumps(dict(value))))  # A plan keeps them as JSON.
    except (RecordError, TypeError) as error:
        raise OptionError(f"Can't use --template-arg: {error}.") from None
