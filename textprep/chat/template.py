"""Renders a conversation, and notes which stretch of the text each message gave.

Nearly every template has one loop over the messages. We add a statement to that loop which writes
nothing, and notes how much has been written so far. So one pass finds every turn.
"""

import datetime
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from jinja2 import nodes

from textprep.chat.conversations import Conversation
from textprep.chat.messages import ROLES, BadConversation
from textprep.chat.reasoning import CLOSER, OPENER
from textprep.chat.sandbox import GENERATED, Sandbox, filter_call

Span: TypeAlias = tuple[int, int]  # of a text, in characters

TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"
SHORT = 24  # characters. No longer text is a template's own by chance
AT_MESSAGE = "textprep.at_message"
LOSS_FIX = "Mark the assistant's text with {% generation %} tags in a --chat-template."


class Rendered(NamedTuple):
    text: str
    turns: list[tuple[str, int, int]]  # each one's role and span
    tagged: list[Span]  # by `{% generation %}`


class TemplateFailure(BadConversation):
    pass


class Template:
    """It renders one conversation at a time, so it is not for several threads."""

    def __init__(self, source: str, variables: Mapping[str, object], today: datetime.date) -> None:
        """`variables` are such as `eos_token`. Raises Jinja's `TemplateSyntaxError`."""
        self._chunks: list[str] = []
        self._marks: list[tuple[int, object]] = []  # how many chunks came before each message
        self._generated: list[tuple[int, str]] = []

        sandbox = Sandbox(today)
        sandbox.filters[AT_MESSAGE] = self._at_message
        sandbox.filters[GENERATED] = self._in_tags
        tree = sandbox.parse(source)
        self.has_tags = any(own.name == GENERATED for own in tree.find_all(nodes.Filter))
        self.names = {own.name for own in tree.find_all(nodes.Name)}
        self.sought = sorted(set(_sought_strings(tree)))
        tree.body = _with_marks(tree.body)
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
        self._marks.append((len(self._chunks), type(message) is dict and message.get("role")))

    def _in_tags(self, text: str) -> str:
        self._generated.append((len(self._chunks), text))
        return text

    def render(self, conversation: Conversation, with_prompt: bool = False) -> Rendered:
        """`with_prompt` adds the generation prompt, which asks the model for its next turn."""
        self._chunks, self._marks, self._generated = [], [], []
        chunks, marks, generated = self._chunks, self._marks, self._generated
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
            for (first, role), (last, _) in pairwise(marks)
            if type(role) is str
        ]
        tagged = [_place(text, chunks, number, starts) for number, text in generated if text]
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


def _place(tagged: str, chunks: list[str], number: int, starts: list[int]) -> Span:
    """Tags within a macro give only a part of the chunk that follows."""
    chunk = chunks[number] if number < len(chunks) else ""
    at = chunk.find(tagged)
    if at < 0 or at != chunk.rfind(tagged):
        raise BadConversation(
            "it cannot be proven where the text of a {% generation %} block ends up",
            "Move the tags out of the template's macros and {% set %} blocks.",
        )
    return starts[number] + at, starts[number] + at + len(tagged)


def _with_marks(statements: list[nodes.Node]) -> list[nodes.Node]:
    """Only outermost loops that write straight to the output: not those in macros, say."""
    marked: list[nodes.Node] = []
    for node in statements:
        marked.append(node)
        if isinstance(node, nodes.If):
            for branch in (node, *node.elif_):
                branch.body = _with_marks(branch.body)
            node.else_ = _with_marks(node.else_)
        elif isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
            if node.find(nodes.Output) and not node.recursive:
                node.body.insert(0, _mark(nodes.Name(node.target.name, "load"), node.lineno))
                marked.append(_mark(nodes.Name("tools", "load"), node.lineno))  # no message
    return marked


def _mark(message: nodes.Expr, line: int) -> nodes.Node:
    return nodes.ExprStmt(filter_call(AT_MESSAGE, message)).set_lineno(line)


def _sought_strings(tree: nodes.Template) -> Iterator[str]:
    """Those that it looks for in a text, as in `"/no_think" in content`."""
    for test in tree.find_all(nodes.Compare):
        if test.ops[0].op in ("in", "notin") and isinstance(test.expr, nodes.Const):
            if isinstance(test.expr.value, str):
                yield test.expr.value
