"""Compile a chat template as `transformers` does. A template is someone else's program, so it runs in a sandbox."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from shardstore.errors import RecordError

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_HARMLESS = {
    dict: {"get", "items", "keys", "values"},
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"},
    LoopContext: {"first", "last", "index", "index0"},
}


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with short cuts for what it would allow anyway. Its checks take most of a rendering's time."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        if kind is Namespace and not attribute.startswith("_"):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(function) is BuiltinMethodType and kwargs.keys() <= {"_loop_vars"}:  # `getattr` has allowed it
            return function(*args)
        return super().call(context, function, *args, **kwargs)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=4)
def _compile(source: str) -> jinja2.Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, documents=None)
    without_tags = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source)
    try:
        template = sandbox.from_string(without_tags)
    except jinja2.TemplateSyntaxError as error:
        raise RecordError(f"line {error.lineno}: {error.message}") from None
    template.globals = dict(template.globals)  # Each rendering copies them, which is slow for a ChainMap.
    return template


def compile_template(source: str, tokens: dict[str, str], today: datetime) -> Callable[[dict[str, Any]], str]:
    """Return a function that renders the template from its variables. `tokens` has `eos_token` and the like."""
    template = _compile(source)
    constants = tokens | {"strftime_now": today.strftime}

    def render(variables: dict[str, Any]) -> str:
        try:
            return template.render(constants | variables)
        except MemoryError:
            raise
        except Exception as error:  # A template can raise anything.
            raise RecordError(f"the chat template refuses the conversation: {error}") from None

    return render
