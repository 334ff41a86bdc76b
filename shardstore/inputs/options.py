"""How inputs are read. Each option is declared once, for Python and the command line."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import OptionError

FORMATS = ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "source")
# The headings in --help.
INPUT = "reading the input"
CHOICE = "choosing documents"
ERRORS = "bad input"
PAIRS = "chat and pairs"
IDS = "tables that are tokenized already"

CHAT_FIELDS = "--messages-field, --completion-field or --chosen-field"
SEVERAL = {"action": "extend", "nargs": "+"}  # for a flag that takes a list
# Beside `labels`, these are the names under which trainers keep a loss mask. The first two are TRL's.
MASK_FIELDS = ("completion_mask", "assistant_masks", "loss_mask", "labels_mask", "label_mask", "mask")

EXTRA = "extra: "  # keeps the columns of extras apart from those that the user names
FIELD = "field: "  # likewise, for the fields of --keep and --where


class Extra(NamedTuple):
    """A field that is read beside those that make the document, such as a chat's tools or a column for --keep."""

    name: str
    is_named: bool  # whether the user named it, and so expects some records to have it
    is_kept: bool = False  # whether it stays as it is, and is never tokenized


def _globs(name: str, value: Any) -> tuple[str, ...] | None:
    """Return the value of the flag `name` as a tuple of globs, or None if it is empty. Raise if a glob is malformed."""
    globs = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    for glob in globs:
        if not isinstance(glob, str) or not glob.strip("./"):
            raise OptionError(f"{name} takes globs such as '*.py' or 'src/**/*.c'; got {glob!r}.")
        if any("**" in part and part != "**" for part in glob.split("/")):
            raise OptionError(f"In a glob, ** stands alone between slashes, as in 'src/**/*.c'; got {glob!r}.")
    return globs or None


class OptionFacts(NamedTuple):
    """All that is known of an option, beside its name, its type and its default."""

    group: str  # its heading in --help
    help: str
    metavar: str | None = None
    flag: str | None = None  # if that isn't the name with dashes
    choices: tuple[str, ...] | None = None
    minimum: int | None = None  # for a whole number
    has_escapes: bool = False  # whether \n and \t on the command line stand for those characters
    affects_bytes: bool = True  # False if it says only how the work is run, or what becomes of a bad record
    needs_store: bool = False  # whether `read_documents`, which writes no store, must ignore it
    for_argparse: Mapping[str, Any] = MappingProxyType({})


def option(default: Any, group: str, help: str, metavar: str | None = None, **facts: Any) -> Any:
    """Declare a dataclass field that is also a flag. The keywords are those of `OptionFacts`."""
    return dataclasses.field(default=default, metadata={"facts": OptionFacts(group, help, metavar, **facts)})


def facts_of(field: dataclasses.Field[Any]) -> OptionFacts:
    return field.metadata["facts"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options that say how inputs are read, and which of their documents are taken."""

    text_field: str | None = option(
        None, INPUT, "field with the text; a.b is nested (default: `text`, else the only string field)", "NAME"
    )
    records_field: str | None = option(None, INPUT, 'field that lists the records, as in {"data": [...]}', "NAME")
    include: tuple[str, ...] | None = option(
        None, INPUT, "read only these files of a folder or an archive, such as '*.py'", "GLOB", for_argparse=SEVERAL
    )
    exclude: tuple[str, ...] | None = option(
        None, INPUT, "leave out these files and folders", "GLOB", for_argparse=SEVERAL
    )
    format: str | None = option(None, INPUT, "read every file as this (default: by content and name)", choices=FORMATS)
    encoding: str | None = option(
        None, INPUT, "the encoding of files without a byte-order mark (default: UTF-8)", "NAME"
    )
    split_on: str = option(
        "marker", INPUT, "where plain text is cut into documents", choices=("marker", "file", "line", "paragraph")
    )
    separator: str = option(
        "<|endoftext|>", INPUT, "the marker between documents in plain text", "TEXT", has_escapes=True
    )
    verbatim: bool = option(False, INPUT, "keep the byte-order mark and the CRLFs of plain text")
    delimiter: str | None = option(None, INPUT, "between CSV cells (default: detected)", "CHAR", has_escapes=True)
    quoting: bool = option(True, INPUT, "whether double quotes enclose CSV and TSV cells")
    header: bool = option(True, INPUT, "whether a table's first row names its columns; else they are 1, 2, ...")
    multiline_cells: bool = option(False, INPUT, "let a quoted TSV cell hold lines that look like rows")
    dataset_config: str | None = option(None, INPUT, "configuration of a dataset, as its card names it", "NAME")
    dataset_split: str | None = option(
        None, INPUT, "split of a dataset or a folder that has several (default: train)", "NAME"
    )

    where: str | None = option(None, CHOICE, "take only the records that meet this, such as 'score >= 3'", "CONDITION")
    shuffle: int | None = option(None, CHOICE, "shuffle the documents of all inputs", "SEED", minimum=0)
    max_documents: int | None = option(None, CHOICE, "take at most this many documents", "N", minimum=1)
    max_tokens: int | None = option(None, CHOICE, "take whole documents up to this many tokens", "N", minimum=1)

    on_error: str = option(
        "fail", ERRORS, "stop at a bad record, or count it and go on", choices=("fail", "skip"), affects_bytes=False
    )
    replace_invalid: bool = option(
        False, ERRORS, "put U+FFFD for invalid bytes and lone surrogates", affects_bytes=False
    )

    messages_field: str | None = option(None, PAIRS, "field with a conversation", "NAME")
    prompt_field: str | None = option(None, PAIRS, "field with the prompt, which takes no loss", "NAME")
    completion_field: str | None = option(None, PAIRS, "field with the completion", "NAME")
    chosen_field: str | None = option(None, PAIRS, "field with the preferred answer of a preference pair", "NAME")
    rejected_field: str | None = option(None, PAIRS, "field with the other answer", "NAME")
    input_field: str | None = option(None, PAIRS, "field whose text follows the prompt's, as Alpaca's `input`", "NAME")
    as_chat: bool = option(False, PAIRS, "lay out prompts and answers as conversations (default: if they are lists)")
    tools_field: str | None = option(None, PAIRS, "field with the tools (default: `tools`; '' for none)", "NAME")
    system_field: str | None = option(
        None, PAIRS, "field with a system message (default: `system`; '' for none)", "NAME"
    )

    ids_field: str | None = option(None, IDS, "field with a document's token ids, such as input_ids", "NAME")
    mask_field: str | None = option(
        None, IDS, "field with labels or a loss mask (default: all with a usual name; '' for none)", "NAME"
    )

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Return the options for these keywords. For an unknown keyword, raise and suggest the closest name."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - names:
            import difflib

            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(names)}."
            raise OptionError(f"There is no option {name!r}. {hint}")
        return cls(**keywords)

    @classmethod
    def names_where(cls, is_wanted: Callable[[OptionFacts], bool]) -> list[str]:
        """Return the names of the options whose facts pass the test."""
        return [field.name for field in dataclasses.fields(cls) if is_wanted(facts_of(field))]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            facts = facts_of(field)
            if value is not None and field.type in (bool, bool | None):
                object.__setattr__(self, field.name, check_flag(field.name, value))
            if value is not None and facts.choices:
                check_choice(field.name, value, facts.choices)
            if value is not None and facts.minimum is not None:
                object.__setattr__(self, field.name, check_int(field.name, value, facts.minimum))
        for name in ("include", "exclude"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _globs(f"--{name}", getattr(self, name)))
        self._check_together()
        _ = self.further_fields  # A condition that can't be read fails now.

    def _check_fields(self) -> None:
        if (self.chosen_field is None) != (self.rejected_field is None):
            raise OptionError("Give --chosen-field and --rejected-field together.")
        if not self.is_preferences and (self.prompt_field is None) != (self.completion_field is None):
            raise OptionError("Give --prompt-field and --completion-field together.")
        kinds = (self.text_field, self.messages_field, self.completion_field, self.chosen_field, self.ids_field)
        if sum(name is not None for name in kinds) > 1:
            raise OptionError(
                "Give only one of --text-field, --messages-field, --completion-field, --chosen-field and --ids-field."
            )
        if self.ids_field == "" or (self.mask_field is not None and not self.ids_field):
            raise OptionError("Name the field that holds the ids, as in --ids-field input_ids.")
        if self.input_field and not self.prompt_field:
            raise OptionError("--input-field needs --prompt-field.")
        if (self.is_text or self.ids_field) and (self.as_chat or self.tools_field or self.system_field):
            raise OptionError(f"--as-chat, --tools-field and --system-field need {CHAT_FIELDS}.")

    def _check_together(self) -> None:
        self._check_fields()
        if not self.separator:
            raise OptionError("--separator can't be empty. To keep files whole, use --split-on file.")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise OptionError(f"--delimiter must be one character; got {self.delimiter!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(f"Unknown encoding {self.encoding!r}. Try cp1252, latin-1, shift_jis or gbk.") from None

    @property
    def is_text(self) -> bool:
        """Whether a document is one text, and not a pair, a conversation or ids."""
        return all(name is None for name in (self.messages_field, self.prompt_field, self.chosen_field, self.ids_field))

    @property
    def is_preferences(self) -> bool:
        return self.chosen_field is not None

    @property
    def is_chat(self) -> bool:
        """Whether documents are laid out as conversations."""
        return bool(self.messages_field or self.as_chat or self.tools_field or self.system_field)

    @property
    def has_budget(self) -> bool:
        return bool(self.max_documents or self.max_tokens)

    @property
    def fields(self) -> tuple[str | None, ...]:
        """The fields to take from each record. None asks to find the text."""
        if self.messages_field or self.ids_field or self.is_text:
            return (self.messages_field or self.ids_field or self.text_field,)
        names = (self.prompt_field, self.completion_field, self.chosen_field, self.rejected_field)
        return tuple(name for name in names if name is not None)

    @property
    def further_fields(self) -> list[str]:
        """The names of the fields that are read but don't become tokens, such as those in --where."""
        if self.where is None:
            return []
        from shardstore.columns.condition import condition_of

        return condition_of(self.where).names

    @property
    def extras(self) -> dict[str, Extra]:
        """The fields that a record may have beside `fields`, by the name of their column in a `DocumentBatch`."""
        wanted: dict[str, Any] = {}  # by each extra's usual name, the user's name: None for the usual, "" for none
        if self.input_field or (self.input_field is None and (self.prompt_field or "").lower() == "instruction"):
            wanted["input"] = self.input_field
        if self.ids_field:
            masks = dict.fromkeys(["labels", *MASK_FIELDS]) if self.mask_field is None else {"mask": self.mask_field}
            wanted |= masks | {"attention_mask": None, "seq_lengths": None}
        elif not self.is_text:
            wanted["system"] = self.system_field
        if self.prompt_field:
            wanted["history"] = None  # LLaMA-Factory's earlier turns
        if self.is_chat:
            wanted |= {"tools": self.tools_field, "chat_template_kwargs": None}
        if self.is_chat and self.tools_field is None:
            wanted["functions"] = None  # as OpenAI's older files have it
        extras = {FIELD + name: Extra(name, is_named=True, is_kept=True) for name in self.further_fields}
        for usual, named in wanted.items():
            if named != "" and (named or usual not in self.fields):
                extras[EXTRA + usual] = Extra(named or usual, is_named=bool(named))
        return extras
