"""How a store is built. Each option is declared once, for Python and the command line."""

import dataclasses
import numbers
import re
from dataclasses import dataclass
from typing import Any

from shardstore.errors import OptionError
from shardstore.inputs.options import CHOICE, PAIRS, ReadOptions, option

TOKENS, STORE, RUNNING = "from text to ids", "the store", "running"
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
# These say how the work is run, or what it does at a bad record. They never change the ids of a good one.
_RUN_OPTIONS = {"on_error", "replace_invalid", "engine", "workers", "scheduler", "progress"}
_RUN_OPTIONS |= {"append", "overwrite", "restart"}


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]i?|t|)b?", str(size).strip().lower())
    if not match or float(match[1]) * _UNITS[match[2]] < 1:
        raise OptionError(f"A size is a number of bytes, or one like 512MB or 1GiB; got {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


@dataclass(frozen=True, kw_only=True)
class BuildOptions(ReadOptions):
    val: float | None = option(None, CHOICE, "hold out this share of the documents as the val split", "F", type=float)
    val_seed: int = option(0, CHOICE, "seed of the hash that picks them", "SEED", minimum=0)

    bos: bool | None = option(None, TOKENS, "put BOS before each document (default: if there is no EOS; for bytes)")
    eos: bool | None = option(None, TOKENS, "put EOS after each document (default: yes)")
    bos_token: str | None = option(None, TOKENS, "which token is BOS", "TOKEN")
    eos_token: str | None = option(None, TOKENS, "which token is EOS", "TOKEN")
    special_text: str = option("text", TOKENS, "what becomes of a spelled special token", choices=("text", "parse"))
    sentences: bool = option(False, TOKENS, "keep each line as a sequence within its document, for BERT's pairs")
    engine: str = option("auto", TOKENS, "`reference` never uses a faster engine", choices=("auto", "reference"))

    roles: Any = option(None, PAIRS, "a role spec in place of the chat template: a JSON file, or `nanochat`", "SPEC")
    pair_separator: str | None = option(
        None, PAIRS, "between prompt and completion (default: SEP, or a newline)", "TEXT"
    )

    shard_size: int | str = option("512MB", STORE, "the most that one shard holds", "SIZE")
    append: bool = option(False, STORE, "add to the store, if there is one")
    overwrite: bool = option(False, STORE, "replace the store, if there is one")
    restart: bool = option(False, STORE, "discard the work of an unfinished build, and leave any store as it is")

    workers: int | None = option(None, RUNNING, "how many work at once (default: the usable cores)", "N", minimum=1)
    scheduler: str | None = option(None, RUNNING, "run the tasks on this Dask cluster, over a shared folder", "ADDRESS")
    progress: bool = option(True, RUNNING, "show a progress bar")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "shard_size", parse_size(self.shard_size))
        if self.val is not None:
            if not isinstance(self.val, numbers.Real) or not 0 <= self.val < 1:
                raise OptionError(f"--val is a share from 0 to below 1, such as 0.001; got {self.val!r}.")
            object.__setattr__(self, "val", float(self.val) or None)
        if self.append and self.overwrite:
            raise OptionError("Give only one of --append and --overwrite.")
        if (self.messages_field or self.prompt_field) and (self.sentences or self.special_text == "parse"):
            raise OptionError("--sentences and --special-text parse are for text, not for chat or pairs.")
        if self.messages_field and (self.bos or self.eos):
            raise OptionError("A conversation's markers come from its template or --roles, not from --bos or --eos.")
        if self.pair_separator is not None and not self.prompt_field:
            raise OptionError("--pair-separator needs --prompt-field and --completion-field.")
        if self.roles is not None:
            from shardstore.chat.roles import read_role_spec

            if not self.messages_field:
                raise OptionError("--roles needs --messages-field.")
            object.__setattr__(self, "roles", read_role_spec(self.roles))

    def affecting_bytes(self) -> dict[str, Any]:
        """The options that decide the store's bytes. Defaults are left out, so a new option changes no old build."""
        defaults = dataclasses.asdict(BuildOptions())
        chosen = dataclasses.asdict(self).items()
        changed = {name: value for name, value in chosen if name not in _RUN_OPTIONS and value != defaults[name]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in changed.items()}  # as JSON

    @property
    def shard_bytes(self) -> int:
        return int(self.shard_size)

    @property
    def error_policy(self) -> str:
        """What is done at a bad record, as build.json spells it."""
        if self.replace_invalid:
            return f"{self.on_error} and replace"
        return self.on_error
