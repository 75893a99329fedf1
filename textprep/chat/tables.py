"""Conversations in tables, which hold lists and objects as structs or as text.

Templates write tools and their arguments out as JSON, so every key and digit becomes a token. But a
struct gives all objects of a column the same keys, in one order and with one type each. Text keeps
them exact. It is JSON, or what Python and NumPy print.
"""

import ast
import json
import re
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from textprep.chat.messages import BadConversation

# Their objects have keys of the user's own choosing.
FREE_FORM = ("arguments", "input", "content", "value", "output", "chat_template_kwargs")
TOOL_LISTS = ("tools", "functions")

# Python's parser takes about a kilobyte for each token, and some stack for each level.
MOST_TOKENS, MOST_DEPTH = 200_000, 64
ESCAPE = r"""\\[\\'"abfnrtvxuU0]"""
TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<dtype>,\s*dtype=(?:\w+|'[<>|]\w+'))
      | (?P<opener>[\[{{]|(?:array|np\.\w+)?\()
      | (?P<closer>[\]}})])
      | (?P<separator>[,:])
      | (?P<value>'(?:[^'\\\n]++|{ESCAPE})*+'|"(?:[^"\\\n]++|{ESCAPE})*+"
          |-?\d++(?:\.\d*+)?(?:e[+-]?\d++)?|True|False|None|nan|np\.True_|np\.False_)
      | (?P<other>.)
    )""",
    re.VERBOSE,
)
IN_PYTHON = {"nan": "None", "np.True_": "True", "np.False_": "False"}


def parse_nested(value: object) -> Any:
    """The list or object that a text spells. Anything else is returned as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", "array(")):
        return value
    if (found := parse_json(value)) is not value:
        return found
    try:
        # By way of JSON, tuples become lists and sets are refused.
        return json.loads(json.dumps(ast.literal_eval(_to_literal(value.strip()))))
    except (ValueError, SyntaxError, TypeError):
        return value


def parse_json(value: object) -> Any:
    """As `parse_nested`, for JSON alone."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _to_literal(text: str) -> str:
    """NumPy prints no commas between an array's items, and `array(...)` around an inner one."""
    pieces, depth, follows_item, end = [], 0, False, 0
    for token in islice(TOKEN.finditer(text), MOST_TOKENS):
        kind, end = str(token.lastgroup), token.end()
        piece = token[kind]
        depth += (kind == "opener") - (kind == "closer")
        if kind == "other" or depth > MOST_DEPTH or (depth == 0 and end < len(text)):
            raise ValueError("not one literal")
        if follows_item and kind in ("opener", "value"):
            pieces.append(",")
        if kind != "dtype":
            pieces.append(piece[-1] if kind == "opener" else IN_PYTHON.get(piece, piece))
        follows_item = kind in ("closer", "value")
    if end < len(text):
        raise ValueError("too long")
    return "".join(pieces)


def parse_objects(value: object, name: str) -> list[dict[str, Any]]:
    """One object stands for a list of it."""
    listed = parse_nested(value)
    found = list(map(parse_nested, listed)) if isinstance(listed, list) else [listed]
    if not all(isinstance(item, dict) for item in found):
        raise BadConversation(f"{name!r} is no list of objects, nor such a list as JSON text")
    return found


def remove_absent_fields(value: Any, kind: pa.DataType) -> None:
    """In a struct, a null stands for a key that the object lacks. In JSON it is a value."""
    if isinstance(value, dict) and isinstance(kind, pa.StructType):
        for name in [name for name in value if value[name] is None]:
            del value[name]
        for name, inner in value.items():
            if isinstance(inner, dict | list) and (number := kind.get_field_index(name)) >= 0:
                remove_absent_fields(inner, kind[number].type)
    elif isinstance(value, list) and (item_type := getattr(kind, "value_type", None)):
        for item in value:
            remove_absent_fields(item, item_type)


def needs_json(path: str, values: list[Any]) -> bool:
    """Whether a struct could change these values of the field at a path like `messages[].name`."""
    name = path.rpartition(".")[2]
    if name in TOOL_LISTS:
        return list in map(type, values)
    return name in FREE_FORM and dict in map(type, values)


def as_json(value: Any) -> Any:
    """With such values as dates in the form that JSON gives them."""
    if isinstance(value, dict):
        return {str(name): as_json(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(as_json, value))
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):  # some writers store text so. JSON's form would be base64
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return msgspec.to_builtins(value, enc_hook=str)
