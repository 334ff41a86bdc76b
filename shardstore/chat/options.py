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
    """Take the template itself, a Jinja file, or a JSON file that has it under `chat_template`."""
    if _is_template(value):
        return value
    try:
        source = Path(value).expanduser().read_text("utf-8-sig")
        if os.fspath(value).lower().endswith(".json"):
            source = json.loads(source)["chat_template"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise OptionError(
            f"Can't read the chat template {value!r:.200}: {error}. Give a Jinja file in UTF-8."
        ) from None
    if not _is_template(source):
        raise OptionError(f"{value} holds no Jinja template.")
    return source


def _setting(word: Any) -> tuple[str, Any]:
    """enable_thinking=false gives a bool and budget=512 a number. Whatever isn't JSON is a string."""
    key, sign, text = str(word).partition("=")
    if not sign or not key.strip().isidentifier():
        raise OptionError(f"--template-arg takes KEY=VALUE, such as enable_thinking=false; got {word!r}.")
    try:
        return key.strip(), json.loads(text)
    except ValueError:
        return key.strip(), _CONSTANTS.get(text.strip().lower(), text)


def read_template_args(value: Any) -> dict[str, Any] | None:
    """Take a mapping, or KEY=VALUE words."""
    if not isinstance(value, Mapping):
        value = dict(map(_setting, value if isinstance(value, list | tuple) else [value]))
    try:
        return read_settings(json.loads(json.dumps(dict(value))))  # A plan keeps them as JSON.
    except (RecordError, TypeError) as error:
        raise OptionError(f"Can't use --template-arg: {error}.") from None
