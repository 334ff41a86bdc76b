"""How a store is built. Each option is declared once, for Python and the command line."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

from shardstore.checks import parse_size
from shardstore.errors import OptionError
from shardstore.inputs.options import CHAT_FIELDS, CHOICE, FIELD, PAIRS, SEVERAL, ReadOptions, option

# The headings in --help.
TOKENS = "from text to ids"
STORE = "the store"
RUNNING = "running"
# The facts of an option that says only how the work is run.
_OF_THE_RUN: dict[str, Any] = {"affects_bytes": False, "needs_store": True}


def _field_names(keep: Any) -> tuple[str, ...] | None:
    """Return the value of --keep as a tuple of distinct names, or None if it names no field."""
    if keep is None:
        return None
    names = list(keep) if isinstance(keep, list | tuple) else [keep]
    if not all(isinstance(name, str) and name for name in names):
        raise OptionError(f"--keep takes the names of fields, such as id url score; got {keep!r}.")
    return tuple(dict.fromkeys(names)) or None


@dataclass(frozen=True, kw_only=True)
class BuildOptions(ReadOptions):
    """The options of a build: those for reading its inputs, and those for the tokens, the store and the run."""

    val: float | None = option(
        None,
        CHOICE,
        "hold out this share of the documents as the val split",
        "F",
        needs_store=True,
        for_argparse={"type": float},
    )
    val_seed: int = option(0, CHOICE, "seed of the hash that picks them", "SEED", minimum=0, needs_store=True)

    bos: bool | None = option(None, TOKENS, "put BOS before each document (default: if there is no EOS; for bytes)")
    eos: bool | None = option(None, TOKENS, "put EOS after each document (default: yes)")
    bos_token: str | None = option(None, TOKENS, "which token is BOS", "TOKEN")
    eos_token: str | None = option(None, TOKENS, "which token is EOS", "TOKEN")
    special_text: str = option("text", TOKENS, "what becomes of a spelled special token", choices=("text", "parse"))
    sentences: bool = option(False, TOKENS, "keep each line as a sequence within its document, for BERT's pairs")
    engine: str = option(
        "auto", TOKENS, "`reference` never uses a faster engine", choices=("auto", "reference"), affects_bytes=False
    )

    roles: Any = option(None, PAIRS, "a role spec in place of the chat template: a JSON file, or `nanochat`", "SPEC")
    chat_template: Any = option(None, PAIRS, "a Jinja template in place of the tokenizer's own", "FILE")
    template_args: Any = option(
        None,
        PAIRS,
        "a setting for the template; give it once for each",
        "KEY=VALUE",
        flag="--template-arg",
        for_argparse={"action": "append"},
    )
    per_reply: bool = option(
        False, PAIRS, "store one document for each reply, with the turns before it as its prompt", needs_store=True
    )
    pair_separator: str | None = option(
        None, PAIRS, "between prompt and completion (default: SEP, or a newline)", "TEXT", has_escapes=True
    )

    keep: tuple[str, ...] | None = option(
        None, STORE, "keep these fields of each record as columns", "FIELD", needs_store=True, for_argparse=SEVERAL
    )
    origins: bool = option(True, STORE, "whether to record the input and the line of each document")
    shard_size: int | str = option("512MB", STORE, "the most that one shard holds", "SIZE", needs_store=True)
    compress: str | None = option(
        None, STORE, "store the ids as seekable frames (default: raw)", choices=("zstd", "none")
    )
    append: bool = option(False, STORE, "add to the store, if there is one", **_OF_THE_RUN)
    overwrite: bool = option(False, STORE, "replace the store, if there is one", **_OF_THE_RUN)
    restart: bool = option(
        False, STORE, "discard the work of an unfinished build, and leave any store as it is", **_OF_THE_RUN
    )

    workers: int | None = option(
        None, RUNNING, "how many work at once (default: the usable cores)", "N", minimum=1, **_OF_THE_RUN
    )
    scheduler: str | None = option(
        None, RUNNING, "run the tasks on this Dask cluster, over a shared folder", "ADDRESS", **_OF_THE_RUN
    )
    progress: bool = option(True, RUNNING, "show a progress bar", affects_bytes=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "keep", _field_names(self.keep))
        super().__post_init__()
        object.__setattr__(self, "shard_size", parse_size(self.shard_size))
        object.__setattr__(self, "compress", None if self.compress == "none" else self.compress)
        if self.val is not None:
            if not isinstance(self.val, numbers.Real) or not 0 <= self.val < 1:
                raise OptionError(f"--val is a share from 0 to below 1, such as 0.001; got {self.val!r}.")
            object.__setattr__(self, "val", float(self.val) or None)
        if self.append and self.overwrite:
            raise OptionError("Give only one of --append and --overwrite.")
        if self.sentences and not self.is_text:
            raise OptionError("--sentences is for text, not for chat, pairs or ids.")
        if self.per_reply and (self.is_text or self.is_preferences or self.ids_field):
            raise OptionError("--per-reply is for conversations: give --messages-field or --completion-field.")
        if self.is_chat and (self.bos or self.eos):
            raise OptionError("A conversation's markers come from its template or --roles, not from --bos or --eos.")
        if self.pair_separator is not None and (not self.completion_field or self.is_chat):
            raise OptionError("--pair-separator needs --prompt-field and --completion-field, as plain texts.")
        if self._names_a_layout:
            self._read_layout()

    def _read_layout(self) -> None:
        """Replace the names of the chat layout's files by their contents, so that the signature has those."""
        from shardstore.chat.options import read_template, read_template_args
        from shardstore.chat.roles import read_role_spec

        if self.is_text or self.ids_field:
            raise OptionError(f"--roles, --chat-template and --template-arg need {CHAT_FIELDS}.")
        if self.roles is not None and (self.chat_template or self.template_args):
            raise OptionError("--roles takes the place of a template, so it goes with no --chat-template or its args.")
        readers = {"roles": read_role_spec, "chat_template": read_template, "template_args": read_template_args}
        for name, read in readers.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, read(getattr(self, name)))

    @property
    def _names_a_layout(self) -> bool:
        return self.roles is not None or self.chat_template is not None or bool(self.template_args)

    @property
    def is_chat(self) -> bool:
        return super().is_chat or self._names_a_layout or self.per_reply

    @property
    def parses_special_text(self) -> bool:
        """Whether a spelled special token becomes its id. In a conversation, that holds only for the replies."""
        return self.special_text == "parse"

    @property
    def further_fields(self) -> list[str]:
        return [*(self.keep or ()), *super().further_fields]

    @property
    def kept_columns(self) -> dict[str, str]:
        """A map from each kept column's name in the store to its name in a `DocumentBatch`."""
        return {name: FIELD + name for name in self.keep or ()}

    def affecting_bytes(self) -> dict[str, Any]:
        """Return the options that decide the store's bytes, as JSON values.

        Defaults are left out, so that a new option changes the signature of no old build.
        """
        defaults = vars(_default_options())
        names = self.names_where(lambda facts: facts.affects_bytes)
        changed = {name: value for name, value in vars(self).items() if name in names and value != defaults[name]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in changed.items()}

    @property
    def shard_bytes(self) -> int:
        return int(self.shard_size)

    @property
    def error_policy(self) -> str:
        """What is done at a bad record, as build.json spells it."""
        if self.replace_invalid:
            return f"{self.on_error} and replace"
        return self.on_error


@functools.cache
def _default_options() -> BuildOptions:
    return BuildOptions()
