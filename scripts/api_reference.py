"""Write docs/api.md from the signatures and docstrings of the public names.

    python scripts/api_reference.py

The public names are those in `shardstore.__all__` and `shardstore.nanochat.__all__`. Every member of a public class
is listed, unless its name starts with an underscore or stands in `INTERNAL` below. An attribute is described by the
comment at the end of the line that declares it.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
import types
import typing
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import shardstore
from shardstore import nanochat
from shardstore.inputs.options import facts_of
from shardstore.pipeline.options import BuildOptions

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
LINE_WIDTH = 100

# Members that have no underscore because other modules of the package use them. An entry also holds for subclasses.
INTERNAL = {
    "CausalView": "rows_before_append with_breaks",
    "Chunks": "with_started_row",
    "Loader": "batch_sampler dataset end_of_run onlooker steps_into_run",
    "Mixture": """counts courses in_lanes lanes positions_with resumed rows_of_sources saved_stages
        source_locked_to_ranks with_sources""",
    "Store": "as_stored near_copies reader",
    "Tokenizer": """all_pieces compiled compiled_path cut_points encode_flat encode_reduced files library to_compile
        tool_template with_special_ids""",
    "View": """FIELDS backing_stores count_scored_targets fields_known_from has_windows locate may_read_in_background
        read_located row_readers rows_in_window rows_with_document spans take_located watch_sampler with_fields
        with_same_transforms without_transforms""",
}
# No constructor is shown for these.
MADE_BY_THE_LIBRARY = {"NanochatTokenizer", "Server", "Step", "Store", "Summary", "Tokenizer", "View"}

# The first word of a name's module decides its section. A name from any other module goes under the last heading.
SECTIONS = {
    "Building and converting": ("pipeline", "write", "conversion"),
    "Reading a store": ("read",),
    "Views": ("views", "adapters"),
    "Loading batches": ("loader",),
    "Serving": ("server",),
    "Tokenizers": ("tokenizer",),
    "Measuring": ("measure",),
    "nanochat": ("nanochat",),
    "Exceptions and warnings": ("errors",),
    "Other functions and classes": (),
}
INTRODUCTION = """\
# API reference

This page lists every public name of the package, which the manual imports with `import shardstore as ss`.
[Concepts](concepts.md) defines the terms. The page is made from the code by `python scripts/api_reference.py`, so to
change it, edit the docstring and run that command.
"""


def type_name(annotation: Any) -> str:
    """An annotation as one would write it, without module names, and the same under every version of Python."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is types.NoneType:
        return "None"
    if annotation is ...:
        return "..."
    if isinstance(annotation, str | typing.ForwardRef):
        return getattr(annotation, "__forward_arg__", str(annotation))
    if isinstance(annotation, list):
        return f"[{', '.join(map(type_name, annotation))}]"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(type_name, arguments))
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is not None:
        return type_name(origin) + type_name(list(arguments))
    return getattr(annotation, "__name__", str(annotation))


def parameter_texts(signature: inspect.Signature) -> Iterator[str]:
    has_star = False
    for parameter in signature.parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            yield "*"
        has_star |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        text = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        if parameter.annotation is not parameter.empty:
            text += f": {type_name(parameter.annotation)}"
        if parameter.default is not parameter.empty:
            text += f" = {parameter.default!r}"
        yield text


def shared_options(function: Callable[..., Any]) -> list[str]:
    """The build options that a function takes through its `**options`. One table describes them for all functions."""
    code = function.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [name for name in inspect.signature(function).parameters if name not in own]


def describe_call(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    options = shared_options(function) if hasattr(function, "__signature__") else []
    own = [parameter for parameter in signature.parameters.values() if parameter.name not in options]
    parameters = list(parameter_texts(signature.replace(parameters=own))) + (["**options"] if options else [])
    returns = signature.return_annotation
    ending = "" if returns in (None, signature.empty) else f" -> {type_name(returns)}"
    call = f"{name}({', '.join(parameters)}){ending}"
    if len(call) > LINE_WIDTH:
        call = f"{name}(\n" + "".join(f"    {parameter},\n" for parameter in parameters) + f"){ending}"
    text = f"```text\n{call}\n```"
    if len(options) == len(dataclasses.fields(BuildOptions)):
        text += "\n\nIt takes all the [options](#options)."
    elif options:
        text += f"\n\nIt takes these [options](#options): {', '.join(f'`{option}`' for option in options)}."
    return text


def as_markdown(docstring: str | None) -> str:
    """Doctests become code blocks, and the name of a page becomes a link."""
    paragraphs = inspect.cleandoc(docstring or "").split("\n\n")
    text = "\n\n".join(f"```text\n{part}\n```" if part.startswith(">>>") else part for part in paragraphs)
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def declared_attributes(owner: type) -> Iterator[tuple[str, str, str]]:
    """The name, annotation and comment of each attribute that the class's body or its `__init__` sets."""
    source = textwrap.dedent(inspect.getsource(owner))
    body = ast.parse(source).body[0].body
    constructors = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
    in_constructor = [node for constructor in constructors for node in ast.walk(constructor)]
    for statement in body + in_constructor:
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        is_annotated = isinstance(statement, ast.AnnAssign)
        annotation = ast.unparse(statement.annotation) if is_annotated else ""
        comment = source.splitlines()[statement.end_lineno - 1].partition("  # ")[2]
        for target in [statement.target] if is_annotated else statement.targets:
            for node in target.elts if isinstance(target, ast.Tuple) else [target]:
                if isinstance(node, ast.Name) and statement in body:
                    yield node.id, annotation, comment
                elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                    yield node.attr, annotation, comment


def public_base(cls: type) -> type | None:
    return next((base for base in cls.__mro__[1:] if base.__name__ in shardstore.__all__), None)


def members(cls: type) -> tuple[dict[str, tuple[str, str]], dict[str, Callable[..., Any]]]:
    """The type and description of each attribute, and each method. What a public base class has is left to that."""
    base = public_base(cls)
    owners = [owner for owner in cls.__mro__ if owner.__module__.startswith("shardstore.")]
    owners = owners[: owners.index(base)] if base else owners
    hidden = {name for owner in cls.__mro__ for name in INTERNAL.get(owner.__name__, "").split()}
    if base:
        hidden.update(*members(base))

    attributes, methods = {}, {}
    for owner in owners:
        for name, annotation, comment in declared_attributes(owner):
            attributes.setdefault(name, (annotation, comment))
        for name, value in vars(owner).items():
            if isinstance(value, property | cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                returns = type_name(getter.__annotations__.get("return", ""))
                attributes.setdefault(name, (returns, " ".join((getter.__doc__ or "").split())))
            elif inspect.isfunction(function := getattr(value, "__func__", value)):
                methods.setdefault(name, function)

    def shown(found: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in found.items() if not name.startswith("_") and name not in hidden}

    return shown(attributes), shown(methods)


def describe_class(name: str, cls: type) -> Iterator[str]:
    if cls.__name__ not in MADE_BY_THE_LIBRARY and inspect.isfunction(cls.__init__):
        yield describe_call(name, cls.__init__)
    if not (cls.__doc__ or "").startswith(f"{cls.__name__}("):  # what a dataclass without a docstring is given
        yield as_markdown(cls.__doc__)
    if base := public_base(cls):
        yield f"It also has all the members of [`{base.__name__}`](#{base.__name__.lower()})."
    attributes, methods = members(cls)
    described = [[f"`{key}`", f"`{kind}`" if kind else "", text] for key, (kind, text) in attributes.items() if text]
    if described:
        yield table(["Attribute", "Type", "Meaning"], described)
    if others := [f"`{key}`" for key, (_, text) in attributes.items() if not text]:
        yield f"{'Other attributes' if described else 'Attributes'}: {', '.join(others)}."
    for method_name, method in methods.items():
        yield f"#### {cls.__name__}.{method_name}"
        yield describe_call(method_name, method)
        yield as_markdown(method.__doc__)


def describe(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(value):
        yield describe_call(f"ss.{name}", value)
        yield as_markdown(value.__doc__)
    elif issubclass(value, BaseException):
        bases = " and ".join(f"`{base.__name__}`" for base in value.__bases__)
        yield f"{as_markdown(value.__doc__)} It is a subclass of {bases}."
    else:
        yield from describe_class(f"ss.{name}", value)


def describe_options() -> Iterator[str]:
    yield "## Options"
    yield "These keywords are shared by the functions that read inputs or write a store. Each is also a flag."
    groups: dict[str, list[list[str]]] = {}
    for field in dataclasses.fields(BuildOptions):
        meaning = re.sub(r"<\|.*?\|>", r"`\g<0>`", facts_of(field).help)
        if choices := facts_of(field).choices:
            meaning += f". One of {', '.join(f'`{choice!r}`' for choice in choices)}"
        groups.setdefault(facts_of(field).group, []).append([f"`{field.name}`", f"`{field.default!r}`", meaning])
    for group, rows in groups.items():
        yield f"### Options: {group}"
        yield table(["Keyword", "Default", "Meaning"], rows)


def section_of(value: Any) -> str:
    package = value.__module__.split(".")[1]
    return next((title for title, packages in SECTIONS.items() if package in packages), list(SECTIONS)[-1])


def make_page() -> str:
    public = {name: getattr(shardstore, name) for name in shardstore.__all__}
    public |= {f"nanochat.{name}": getattr(nanochat, name) for name in nanochat.__all__}
    contents, blocks = [], []
    for title in SECTIONS:
        names = [name for name, value in public.items() if section_of(value) == title]
        if names:
            contents.append([title, ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in names)])
            blocks += [f"## {title}", *(block for name in names for block in describe(name, public[name]))]
    blocks = [INTRODUCTION.strip(), table(["Section", "Names"], contents), *blocks, *describe_options()]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(make_page(), encoding="utf-8")
