"""Tools and tool calls, in the form in which an OpenAI-style server gives them to a template."""

import json
from typing import Any

from textprep.chat.marks import MARKS
from textprep.chat.messages import BadConversation
from textprep.chat.nested_text import nested, objects_in

NO_TOOLS: tuple[object, ...] = (None, "", "null", "None", {})
OTHER_NAMES_OF_ARGUMENTS = ("input", "parameters", "args")  # Anthropic's, Llama's, LangChain's
BESIDE_FUNCTION = MARKS | {"id", "call_id", "type", "index", "status", "cache_control", "caller"}


def tools_of(tools: object, functions: object) -> list[dict[str, Any]] | None:
    """`functions` is OpenAI's older field. If it holds anything else, it is the user's own."""
    listed = [] if tools in NO_TOOLS else objects_in(tools, "tools")
    if (
        not listed
        and isinstance(older := nested(functions), list)
        and all(isinstance(function, dict) and "name" in function for function in older)
    ):
        listed = older
    return list(map(_tool, listed)) or None


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        if "name" not in tool or tool.get("type") not in (None, "function", "custom"):
            return tool  # a built-in one, such as a web search
        schema = {
            "parameters" if name in ("input_schema", "inputSchema") else name: value
            for name, value in tool.items()
            if name not in ("type", "cache_control")
        }
        tool = {"type": "function", "function": schema}
    function = nested(tool["function"])
    if isinstance(function, dict) and isinstance(function.get("parameters"), str):
        function = function | {"parameters": nested(function["parameters"])}
    return tool | {"function": function}


def calls_in(value: object, name: str) -> list[dict[str, Any]]:
    return list(map(_call, objects_in(value, name)))


def _call(call: dict[str, Any]) -> dict[str, Any]:
    if call.get("function") is None:
        flat = {name: value for name, value in call.items() if name not in BESIDE_FUNCTION}
        id = call.get("call_id") or call.get("id")
        call = ({"id": id} if id else {}) | {"type": "function", "function": flat}
    if not isinstance(function := nested(call["function"]), dict) or not function.get("name"):
        raise BadConversation("a tool call has no function with a 'name'")
    if (arguments := function.get("arguments")) is None:
        others = {name: value for name, value in function.items() if value is not None}
        function = {"name": others.pop("name")}
        arguments = next((others[name] for name in OTHER_NAMES_OF_ARGUMENTS if name in others), {})
        if others and others.keys().isdisjoint(OTHER_NAMES_OF_ARGUMENTS):
            raise BadConversation(f"a tool call has {min(others)[:40]!r}, but no 'arguments'")
    while isinstance(arguments, str) and arguments.lstrip().startswith('"'):  # encoded again
        try:
            arguments = json.loads(arguments)
        except ValueError:
            raise BadConversation("a tool call's arguments are no JSON object") from None
    return call | {"function": function | {"arguments": arguments}}
