"""What a condition may not hold, and how to word what is wrong with it."""

import difflib
import re
from functools import cache
from typing import Any

from textprep.errors import UsageError
from textprep.steps.where.database import nodes_of, rows_of

ALONE = "A record's verdict must depend on that record alone."
REFUSED_CLASSES = {
    "SUBQUERY": "it has a subquery. To look into a list, write 'news' in tags.",
    "WINDOW": f"it has a window function. {ALONE}",
    "STAR": "it has a * in place of a field. Name each field.",
    "PARAMETER": "it has a parameter, such as ? or $1. Write the value out.",
    "POSITIONAL_REFERENCE": "it has a column's number, such as #1. Name the field.",
}
# DuckDB lists these as stable, but they read the clock, a time zone or the database's own state.
UNSTABLE = re.compile("ago|age|current_.*|.*user|version|timezone.*|json_serialize_plan|index_key")
QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
# Habits from other languages, looked for only once a condition has failed.
HABITS = {
    r"&": "Write `and` in place of && or &.",
    r"\|": "Write `or` in place of || or |.",
    r"!(?![=~])": "Write `not` in place of !.",
    r"[=!]==": "Write = or != to compare.",
    r"=~": "Write regexp_matches(field, 'pattern') in place of =~.",
    r"[‘’“”]": "Use straight quotes: ' around text.",
    r"(?i)^\s*where\b": "Leave out the word `where`.",
    r"(?i)\bis\s+(not\s+)?none\b": "Write null in place of None.",
    r"://": "Put text in single quotes.",
}


def refusal(condition: str, cause: str) -> UsageError:
    return UsageError(f"--where {condition!r} cannot be used: {cause}")


def advice_on(condition: str, otherwise: str) -> str:
    code = QUOTED.sub("''", condition)
    return " ".join(fix for habit, fix in HABITS.items() if re.search(habit, code)) or otherwise


def first_objection(expression: dict[str, Any]) -> str | None:
    nodes = [node for node in nodes_of(expression) if "class" in node]
    return next(filter(None, map(_objection, nodes)), None)


def _objection(node: dict[str, Any]) -> str | None:
    if node["class"] == "FUNCTION" and not node["is_operator"]:
        return _objection_to_function(node["function_name"].lower())
    if node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL"):
        if any(literal_of(node[side])[0] == "NULL_LITERAL" for side in ("left", "right")):
            return "a comparison with null is never true. Write `is null` or `is not null`."
    if node["type"] == "ARRAY_EXTRACT" and literal_of(node["children"][1]) == ("INTEGER", "0"):
        return "it has the index 0, and SQL counts from 1. Write [1] for the first."
    return REFUSED_CLASSES.get(node["class"])


def literal_of(node: dict[str, Any]) -> tuple[str | None, str]:
    """Its kind and text, if it is a literal."""
    literal = node.get("literal", {})
    return literal.get("kind"), literal.get("text", "")


def _objection_to_function(name: str) -> str | None:
    functions = _functions()
    if name not in functions:
        usable = [other for other, is_usable in functions.items() if is_usable]
        close = difflib.get_close_matches(name, usable, n=1)
        return f"DuckDB has no function {name}()." + "".join(f" Did you mean {c}()?" for c in close)
    if functions[name] and not UNSTABLE.fullmatch(name):
        return None
    return (
        f"{name}() depends on other records, chance, the clock, a time zone or a setting, or gives "
        f"several values. {ALONE}"
    )


@cache
def _functions() -> dict[str, bool]:
    """Whether each has a form that gives one value, from its arguments alone.

    The forms that take a time zone, and what macros expand to, show in the plan: see `clashes`.
    """
    query = """
        SELECT lower(function_name), bool_or(
            CASE function_type
                WHEN 'scalar' THEN stability = 'CONSISTENT'
                ELSE function_type = 'macro' AND schema_name = 'main'
            END
        )
        FROM duckdb_functions() GROUP BY ALL
    """
    return dict(rows_of(query))
