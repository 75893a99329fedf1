"""Lists and objects that a table holds as text: as JSON, or as Python and NumPy print them."""

import ast
import json
import re
from itertools import islice
from typing import Any

from textprep.chat.messages import BadConversation, unpacked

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


def nested(value: object) -> Any:
    """The list or object that a text spells. Anything else is returned as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", "array(")):
        return value
    if (found := unpacked(value)) is not value:
        return found
    try:
        # By way of JSON, tuples become lists and sets are refused.
        return json.loads(json.dumps(ast.literal_eval(_as_literal(value.strip()))))
    except (ValueError, SyntaxError, TypeError):
        return value


def _as_literal(text: str) -> str:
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


def objects_in(value: object, name: str) -> list[dict[str, Any]]:
    """One object stands for a list of it."""
    listed = nested(value)
    found = list(map(nested, listed)) if isinstance(listed, list) else [listed]
    if not all(isinstance(item, dict) for item in found):
        raise BadConversation(f"{name!r} is no list of objects, nor such a list as JSON text")
    return found
