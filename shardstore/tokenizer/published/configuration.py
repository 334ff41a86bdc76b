"""Read the configuration beside a vocabulary, with the precedence that `transformers` gives its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import ROLES

TEMPLATES = "additional_chat_templates"
FILES = ["config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
FILES += ["chat_template.jinja", "chat_template.json", "processor_config.json", f"{TEMPLATES}/*.jinja"]
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_file(path: Path) -> bytes:
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise TokenizerError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data.removeprefix(b"\xef\xbb\xbf")


def read_text(path: Path) -> str:
    try:
        return read_file(path).decode().replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise TokenizerError(f"{path} is not UTF-8 ({error}). Save it as that.") from None


def read_object(path: Path) -> dict[str, Any]:
    """Return a file's JSON object without its nulls, or an empty dict if there is no such file."""
    try:
        fields = dict(orjson.loads(read_file(path))) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise TokenizerError(f"{path} is not a JSON object: {error}") from None
    return {key: value for key, value in fields.items() if value is not None}


class DeclaredToken(NamedTuple):
    """An added or special token, as a configuration file lists it."""

    content: str
    id: int | None
    flags: dict[str, bool]
    overrides: bool = False  # whether its flags count even where the vocabulary file has the token

    def as_added_token(self) -> dict[str, Any]:
        """Return the token as an entry of tokenizer.json. The library gives it its real id when it loads that."""
        return {"id": self.id or 0, "content": self.content, **self.flags}


def _declared(value: Any, token: int | None = None, *, special: bool, overrides: bool = False) -> DeclaredToken:
    """Read a token of a configuration file, which is a spelling, or an object with a `content` and some flags."""
    fields = {"content": value} if isinstance(value, str) else value
    if not isinstance(fields["content"], str):
        raise TypeError(f"{value!r:.60} is no token")
    special = special or bool(fields.get("special"))
    flags = {flag: bool(fields.get(flag, flag == "normalized" and not special)) for flag in _FLAGS}
    return DeclaredToken(fields["content"], token, flags | {"special": special}, overrides)


def _special_tokens(settings: dict[str, Any]) -> list[DeclaredToken]:
    """Return the declared special tokens, in the order in which `transformers` gives ids to those that have none."""
    roles = sorted(ROLES, key=["bos", "eos", "unk", "sep", "pad", "cls", "mask"].index)
    values = [settings[f"{role}_token"] for role in roles if f"{role}_token" in settings]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        extra = settings.get(key, [])
        values += extra.values() if isinstance(extra, dict) else extra
    return [_declared(value, special=True) for value in values]


def _tokens(settings: dict[str, Any], older_list: dict[str, int]) -> list[DeclaredToken]:
    """Return the tokens with ids, in that order, and then the other special ones. `older_list` is added_tokens.json."""
    special = {token.content: token for token in _special_tokens(settings)}
    if "added_tokens_decoder" in settings:
        entries = [(value["content"], value, int(token)) for token, value in settings["added_tokens_decoder"].items()]
    else:
        entries = [(content, content, token) for content, token in older_list.items()]
    numbered = {
        content: _declared(value, token, special=content in special, overrides=isinstance(value, dict))
        for content, value, token in sorted(entries, key=lambda entry: entry[2])
    }
    others = [token for content, token in special.items() if content not in numbered]
    return [token for token in [*numbered.values(), *others] if token.content]


def _chat_template(folder: Path, settings: dict[str, Any]) -> Any:
    """Return the model's chat template, or several by name, or None. A processor keeps its template in its own file."""
    named = {path.stem: read_text(path) for path in sorted((folder / TEMPLATES).glob("*.jinja"))}
    if (folder / "chat_template.jinja").is_file():
        named["default"] = read_text(folder / "chat_template.jinja")
    if "default" in named:
        return named
    places = [settings, read_object(folder / "chat_template.json"), read_object(folder / "processor_config.json")]
    return next((place["chat_template"] for place in places if place.get("chat_template")), named or None)


@dataclass(frozen=True)
class Configuration:
    settings: dict[str, Any]  # in the style of tokenizer_config.json, with the model's config.json beneath it
    tokens: list[DeclaredToken]  # the added and the special ones

    @classmethod
    def of(cls, folder: Path, defaults: dict[str, Any] | None = None) -> "Configuration":
        """Read the configuration files in `folder`. `defaults` are the settings of the tokenizer's class."""
        main = read_object(folder / "tokenizer_config.json")
        older = read_object(folder / "special_tokens_map.json")
        declared = older | main if "added_tokens_decoder" in main else main | older
        tokenizer_settings = (defaults or {}) | declared
        settings = read_object(folder / "config.json") | tokenizer_settings
        try:
            tokens = _tokens(tokenizer_settings, read_object(folder / "added_tokens.json"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise TokenizerError(f"The tokens in the configuration files of {folder} are malformed: {error}.") from None
        return cls(settings | {"chat_template": _chat_template(folder, settings)}, tokens)

    @property
    def family(self) -> str:
        """The tokenizer's class, or else the model's type, as one word: "xlmroberta" for XLMRobertaTokenizerFast."""
        name = str(self.settings.get("tokenizer_class") or self.settings.get("model_type", ""))
        return name.removesuffix("Fast").removesuffix("Tokenizer").lower().replace("-", "").replace("_", "")


def needs_conversion(folder: Path, reason: str) -> TokenizerError:
    return TokenizerError(
        f"{folder} has no tokenizer.json, and {reason}. Make one with `transformers`, as in "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER), or pass that object in Python."
    )
