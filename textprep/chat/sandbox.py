"""Jinja's sandbox, with what transformers offers to a chat template, and no clock or chance."""

import datetime
import json
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace, missing

GENERATED = "textprep.generated"  # the filter that a `{% generation %}` block becomes
DICT_ATTRIBUTES = frozenset(dir(dict))
# The attributes that templates use most, for which Jinja's checks can only say yes.
HARMLESS: dict[type, set[str]] = {
    LoopContext: {"first", "last", "index", "index0", "length"},
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"},
    dict: {"get", "items"},
}
_json_encoder = lru_cache(json.JSONEncoder)


class Sandbox(ImmutableSandboxedEnvironment):
    """It allows just what Jinja's does. Most of a template's time goes into these three calls."""

    def __init__(self, today: datetime.date) -> None:
        extensions = [_GenerationTag, "jinja2.ext.loopcontrols"]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self._verdicts: dict[tuple[type, str], bool] = {}
        self.filters["tojson"] = _to_json
        self.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda format: today.strftime(format),
            "namespace": _Namespace,
            "dict": _DictMaker(),
        }
        del self.filters["random"], self.globals["lipsum"]

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        key = type(obj), attr  # all that Jinja's answer depends on
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in DICT_ATTRIBUTES:  # spares an exception or two
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        if kind is _Namespace and not attribute.startswith("_"):  # it has what the template stored
            if (value := getattr(obj, attribute, missing)) is not missing:
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(obj) is BuiltinMethodType and type(obj.__self__) in (str, dict):
            kwargs.pop("_loop_vars", None)  # Jinja adds these for callables that take a context
            kwargs.pop("_block_vars", None)
            return obj(*args, **kwargs)
        return super().call(context, obj, *args, **kwargs)


class _GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.FilterBlock(body, filter_call(GENERATED, None), lineno=line)


def filter_call(name: str, value: nodes.Expr | None) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape for HTML, and sort the keys."""
    return _json_encoder(
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators and tuple(separators),
        sort_keys=sort_keys,
    ).encode(value)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class _Namespace(Namespace):
    """Python would call what a template stores under a name like `__html__`, past the sandbox."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold the name {name!r}")
        Namespace.__setitem__(self, name, value)


class _DictMaker:
    """The class itself would hand out methods that change a dict, such as `dict.update`."""

    fromkeys = dict.fromkeys

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)
