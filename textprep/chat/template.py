"""Renders a conversation in Jinja's sandbox, and notes which span of the text each message gave.

Nearly every template has one loop over the messages. We add a probe to that loop: a statement that
writes nothing, and notes how much has been written so far. So one pass finds every turn.
"""

import datetime
import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace, missing

from textprep.chat.messages import (
    ASSISTANT,
    CLOSER,
    OPENER,
    ROLES,
    BadConversation,
    Conversation,
    Span,
)

TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"
SHORT = 24  # characters. No longer text is a template's own by chance
AT_MESSAGE = "textprep.at_message"
GENERATED = "textprep.generated"  # the filter that a `{% generation %}` block becomes
LOSS_FIX = "Mark the assistant's text with {% generation %} tags in a --chat-template."

DICT_ATTRIBUTES = frozenset(dir(dict))
# The attributes that templates use most, for which Jinja's checks can only say yes.
HARMLESS: dict[type, set[str]] = {
    LoopContext: {"first", "last", "index", "index0", "length"},
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"},
    dict: {"get", "items"},
}
_json_encoder = lru_cache(json.JSONEncoder)


class Rendered(NamedTuple):
    text: str
    turns: list[tuple[str, int, int]]  # each one's role and span
    tagged: list[Span]  # by `{% generation %}`

    @property
    def answers(self) -> list[Span]:
        """The assistant's turns, with their headers."""
        return [
            (start, end) for role, start, end in self.turns if role == ASSISTANT and end > start
        ]

    @property
    def tagged_text(self) -> str:
        return "".join(self.text[start:end] for start, end in self.tagged)


class TemplateFailure(BadConversation):
    pass


class Template:
    """It renders one conversation at a time, so it is not for several threads."""

    def __init__(self, source: str, variables: Mapping[str, object], today: datetime.date) -> None:
        """`variables` are such as `eos_token`. Raises Jinja's `TemplateSyntaxError`."""
        self._chunks: list[str] = []
        self._probes: list[tuple[int, object]] = []  # how many chunks came before each message
        self._generated: list[tuple[int, str]] = []

        sandbox = Sandbox(today)
        sandbox.filters[AT_MESSAGE] = self._at_message
        sandbox.filters[GENERATED] = self._in_tags
        tree = sandbox.parse(source)
        self.has_tags = any(node.name == GENERATED for node in tree.find_all(nodes.Filter))
        self.names = {node.name for node in tree.find_all(nodes.Name)}
        self.sought = sorted(set(_sought_strings(tree)))
        tree.body = _add_probes(tree.body)
        tree.set_environment(sandbox)
        self._compiled = sandbox.from_string(tree)
        self._variables = {**sandbox.globals, "documents": None, **variables}
        self._context = self._compiled.new_context(shared=True)
        constants = [str(node.value) for node in tree.find_all(nodes.Const)]
        constants += [node.data for node in tree.find_all(nodes.TemplateData)]
        self._words = "\n".join({*constants, *ROLES, OPENER, CLOSER, *map(str, variables.values())})

    def may_write(self, text: str) -> bool:
        """Whether the template could write this text without being given it."""
        return len(text) < SHORT and text in self._words

    def _at_message(self, message: object) -> None:
        self._probes.append((len(self._chunks), type(message) is dict and message.get("role")))

    def _in_tags(self, text: str) -> str:
        self._generated.append((len(self._chunks), text))
        return text

    def render(self, conversation: Conversation, with_prompt: bool = False) -> Rendered:
        """`with_prompt` adds the generation prompt, which asks the model for its next turn."""
        self._chunks, self._probes, self._generated = [], [], []
        chunks, probes, generated = self._chunks, self._probes, self._generated
        variables = self._context.parent = {**self._variables, **conversation.variables}
        self._context.vars.clear()  # what the last render has set
        variables["messages"], variables["tools"] = conversation.messages, conversation.tools
        variables["add_generation_prompt"] = with_prompt
        try:
            chunks.extend(self._compiled.root_render_func(self._context))
        except MemoryError:
            raise
        except Exception as error:
            cause = f"the chat template fails: {str(error)[:300].removesuffix('.')}"
            raise TemplateFailure(cause, "Correct the record or the template.") from None

        starts = [0, *accumulate(map(len, chunks))]
        turns = [
            (role, starts[first], starts[last])
            for (first, role), (last, _) in pairwise(probes)
            if type(role) is str
        ]
        tagged = [_tagged_span(text, chunks, number, starts) for number, text in generated if text]
        return Rendered("".join(chunks), turns, tagged)

    def failing_turn(self, conversation: Conversation, failure: TemplateFailure) -> int:
        """The shortest start of the conversation that fails in the same way ends with it."""

        def fails_alike(count: int) -> bool:
            try:
                self.render(conversation.first(count))
            except TemplateFailure as other:
                return other.cause == failure.cause
            return False

        return 1 + bisect_left(range(1, len(conversation.messages)), True, key=fails_alike)


def _tagged_span(tagged: str, chunks: list[str], number: int, starts: list[int]) -> Span:
    """Tags within a macro give only a part of the chunk that follows."""
    chunk = chunks[number] if number < len(chunks) else ""
    at = chunk.find(tagged)
    if at < 0 or at != chunk.rfind(tagged):
        raise BadConversation(
            "it cannot be proven where the text of a {% generation %} block ends up",
            "Move the tags out of the template's macros and {% set %} blocks.",
        )
    return starts[number] + at, starts[number] + at + len(tagged)


def _add_probes(statements: list[nodes.Node]) -> list[nodes.Node]:
    """Only outermost loops that write straight to the output: not those in macros, say."""
    probed: list[nodes.Node] = []
    for node in statements:
        probed.append(node)
        if isinstance(node, nodes.If):
            for branch in (node, *node.elif_):
                branch.body = _add_probes(branch.body)
            node.else_ = _add_probes(node.else_)
        elif isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
            if node.find(nodes.Output) and not node.recursive:
                node.body.insert(0, _probe(nodes.Name(node.target.name, "load"), node.lineno))
                probed.append(_probe(nodes.Name("tools", "load"), node.lineno))  # no message
    return probed


def _probe(message: nodes.Expr, line: int) -> nodes.Node:
    return nodes.ExprStmt(_filter_call(AT_MESSAGE, message)).set_lineno(line)


def _sought_strings(tree: nodes.Template) -> Iterator[str]:
    """Those that it looks for in a text, as in `"/no_think" in content`."""
    for test in tree.find_all(nodes.Compare):
        if test.ops[0].op in ("in", "notin") and isinstance(test.expr, nodes.Const):
            if isinstance(test.expr.value, str):
                yield test.expr.value


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's, with what transformers offers to a chat template, and no clock or chance.

    It allows just what Jinja's does. Most of a template's time goes into the three checks below.
    """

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
        return nodes.FilterBlock(body, _filter_call(GENERATED, None), lineno=line)


def _filter_call(name: str, value: nodes.Expr | None) -> nodes.Filter:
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
