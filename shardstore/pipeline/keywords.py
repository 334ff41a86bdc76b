"""The options as typed keywords, so that an editor and `help()` show them. A test checks that they match."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from shardstore.pipeline.options import BuildOptions

Function = TypeVar("Function", bound=Callable[..., Any])


class _BadInputKeywords(TypedDict, total=False):
    on_error: Literal["fail", "skip"]
    replace_invalid: bool


class ReadKeywords(_BadInputKeywords, total=False):
    text_field: str | None
    records_field: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    format: Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "source"] | None
    encoding: str | None
    split_on: Literal["marker", "file", "line", "paragraph"]
    separator: str
    verbatim: bool
    delimiter: str | None
    quoting: bool
    header: bool
    multiline_cells: bool
    dataset_config: str | None
    dataset_split: str | None
    where: str | None
    shuffle: int | None
    max_documents: int | None
    max_tokens: int | None
    messages_field: str | None
    prompt_field: str | None
    completion_field: str | None
    chosen_field: str | None
    rejected_field: str | None
    input_field: str | None
    as_chat: bool
    tools_field: str | None
    system_field: str | None
    ids_field: str | None
    mask_field: str | None


class WriterKeywords(_BadInputKeywords, total=False):
    val: float | None
    val_seed: int
    bos: bool | None
    eos: bool | None
    bos_token: str | None
    eos_token: str | None
    special_text: Literal["text", "parse"]
    sentences: bool
    engine: Literal["auto", "reference"]
    origins: bool
    shard_size: int | str
    compress: Literal["zstd", "none"] | None
    append: bool
    overwrite: bool


class BuildKeywords(ReadKeywords, WriterKeywords, total=False):
    roles: Any
    chat_template: str | os.PathLike[str] | None
    template_args: Mapping[str, Any] | None
    per_reply: bool
    pair_separator: str | None
    keep: str | Sequence[str] | None
    restart: bool
    workers: int | None
    scheduler: str | None
    progress: bool


def shows_keywords(keywords: type) -> Callable[[Function], Function]:
    """Spell out a function's `**options` in the signature that `help()` and notebooks show."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = signature.parameters.values()
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
        options = [
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
            for field in dataclasses.fields(BuildOptions)
            if field.name in keywords.__annotations__
        ]
        function.__signature__ = signature.replace(parameters=named + options)  # type: ignore[attr-defined]
        return function

    return decorate
