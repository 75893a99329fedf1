"""Parses a condition as it was typed, into SQL whose fields are plain columns.

It refuses whatever a record alone cannot answer, and makes every time a time in UTC.
"""

import copy
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from textprep.errors import UsageError
from textprep.readers.documents import ABSENT
from textprep.steps.where.database import Node, parse, run_query, to_sql, walk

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
# SQL's functions without brackets, which DuckDB's parser takes for columns.
CLOCK_WORDS = re.compile("current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)
SYNTAX_FIX = (
    "Write one SQL condition, with text in single quotes, and in double quotes any field whose "
    "name is an SQL word or has unusual characters."
)
# Habits from other languages, looked for only once a condition has failed.
COMMON_MISTAKES = {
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
QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")

ORDERINGS = re.compile("COMPARE_(LESS|GREATER|BETWEEN|NOT_BETWEEN).*")
TIME_TYPE = re.compile("DATE|DATETIME|TIME(STAMP)?(_[MUN]?S)?", re.IGNORECASE)
INSTANT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)")


@dataclass(frozen=True)
class Field:
    """A field that a condition names."""

    path: tuple[str | int, ...]  # keys, and places in lists, which count from 1
    dotted: int  # how many of them come before any bracket

    @cached_property
    def name(self) -> str:
        """Such as "messages[1].role"."""
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path]
        return "".join(steps)[1:]

    @cached_property
    def to_read(self) -> str:
        """What to ask a format for. It would take a dot within a nested name for a step."""
        keys = list(map(str, self.path[: self.dotted]))
        return keys[0] if any("." in key for key in keys) else ".".join(keys)

    def values_in(self, records: list[dict[str, Any]]) -> list[Any]:
        """`ABSENT` for a record that lacks the field."""
        if len(self.path) == 1 and "." not in self.name:
            name = self.name
            return [record.get(name, ABSENT) for record in records]
        # A table's reader gives a nested field under its dotted name, and a column may have one.
        flat = self.to_read
        after_flat = self.path[1 if flat == self.path[0] else self.dotted :]
        steps = (*flat.split("."), *after_flat)
        return [
            _follow(record[flat], after_flat) if flat in record else _follow(record, steps)
            for record in records
        ]


def _follow(value: Any, steps: tuple[str | int, ...]) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif is_map(value):
            value = dict(value).get(step, ABSENT)
        elif isinstance(step, str):
            return ABSENT
        elif isinstance(value, list):
            value = value[step - (step > 0)] if abs(step) <= len(value) else None
        elif isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            value = text[step - (step > 0)] if abs(step) <= len(text) else ""
        else:
            return ABSENT
    return value


def is_map(value: Any) -> bool:
    """Arrow gives a map as a list of pairs."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], tuple)


def field_names(record: dict[str, Any], depth: int = 3) -> list[str]:
    """The record's fields, to suggest one."""
    names = []
    for key, value in record.items():
        names.append(str(key))
        if isinstance(value, list) and value and isinstance(value[0], dict):
            key, value = f"{key}[1]", value[0]
        if isinstance(value, dict) and depth > 1:
            names += [f"{key}.{inner}" for inner in field_names(value, depth - 1)]
    return names


class Clause(NamedTuple):
    """What stands between `and`, `or` and `not`. Each has its own columns, and their own types."""

    shown: str  # for messages
    to_check: str  # with each of the user's casts as TRY_CAST, to tell them from DuckDB's own
    columns: dict[str, int]  # each with its field's number
    orders_fields: bool  # as `a < b` does, which text and numbers can both do


class Condition:
    """Its `sql` has a column in place of each mention of a field."""

    def __init__(self, parts: Sequence[str], gives: str = "condition") -> None:
        """All `parts` must hold. Each is parsed alone, so none can reach into the next.

        An expression that `gives` anything else, such as a number, is one part and one clause.
        """
        self.typed, self.gives = join_conditions(parts), gives
        self.fields: list[Field] = []
        self.members: set[str] = set()  # those that a lambda takes of its parameter, as in `x.role`
        self.clauses: list[Clause] = []
        expressions = list(map(_parse_expression, parts))
        for typed, expression in zip(parts, expressions, strict=True):
            if objection := next(filter(None, map(_objection, walk(expression))), None):
                raise BadSql(typed, objection)
            _compare_as_times(expression)
            self._split(expression)
            _cast_through_utc(expression)
        self.sql = join_conditions(list(map(to_sql, expressions)))

    def _split(self, node: Node) -> None:
        is_logical = node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT"
        if is_logical and self.gives == "condition":
            for child in node["children"]:
                self._split(child)
            return
        shown, columns = to_sql(node), dict[str, int]()
        self._name_columns(node, columns, parameters=set())
        to_check = copy.deepcopy(node)
        for inner in walk(to_check):
            if inner.get("class") == "CAST":
                inner["try_cast"] = True
        orders_fields = len(columns) > 1 and bool(ORDERINGS.fullmatch(node["type"]))
        self.clauses.append(Clause(shown, to_sql(to_check), columns, orders_fields))

    def _name_columns(self, node: Any, columns: dict[str, int], parameters: set[str]) -> None:
        """Put a column in each field's place. `parameters` are those of the lambdas around it."""
        if isinstance(node, dict):
            if node.get("syntax_type") == "LAMBDA_KEYWORD":
                names = [column["column_names"][0] for column in _column_nodes(node["lhs"])]
                parameters = parameters | set(map(str.lower, names))
            if node.get("class") == "FUNCTION":
                _unchain(node)
            if path := _field_path(node):
                if str(path[0]).lower() in parameters:
                    self.members |= {step for step in path[1:] if isinstance(step, str)}
                else:
                    [start] = _column_nodes(node)
                    self._replace(node, Field(path, len(start["column_names"])), columns)
                return
            node = list(node.values())
        for child in node if isinstance(node, list) else ():
            self._name_columns(child, columns, parameters)

    def _replace(self, node: Node, field: Field, columns: dict[str, int]) -> None:
        if CLOCK_WORDS.fullmatch(field.name) and f'"{field.name}"' not in self.typed:
            raise BadSql(self.typed, f"{field.name} reads the clock. {ALONE} Write the date out.")
        if field not in self.fields:
            self.fields.append(field)
        number = self.fields.index(field)
        column = f"clause{len(self.clauses)}_field{number}"
        columns[column] = number
        alias = node.get("alias", "")
        node.clear()
        node.update(_column_node([column]), alias=alias)


def join_conditions(conditions: Sequence[str]) -> str:
    return conditions[0] if len(conditions) == 1 else f"({') and ('.join(conditions)})"


# Syntax trees


def _parse_expression(typed: str) -> Node:
    syntax = parse(f"SELECT {typed}")
    if syntax["error"] and syntax["error_type"] == "parser":
        cause = syntax["error_message"].partition("\n")[0]
        raise BadSql(typed, f"it is not valid SQL ({cause}). {advise(typed, SYNTAX_FIX)}")
    if not syntax["error"] and len(syntax["statements"]) == 1:
        query = syntax["statements"][0]["node"]
        bare = parse("SELECT 1")["statements"][0]["node"]
        expressions = query.get("select_list", [])
        has_no_more = query | {"select_list": None} == bare | {"select_list": None}
        if has_no_more and len(expressions) == 1 and not expressions[0]["alias"]:
            expression: Node = expressions[0]
            return expression
    fix = advise(typed, "Join conditions with `and` or `or`, and put text in single quotes.")
    raise BadSql(typed, f"it is more than one condition. {fix}")


def _field_path(node: Node) -> tuple[str | int, ...]:
    """Of `a.b`, `a['b']` or `a[1].b`. Anything else has none."""
    if node.get("class") == "COLUMN_REF":
        return tuple(node["column_names"])
    if node.get("type") in ("STRUCT_EXTRACT", "ARRAY_EXTRACT"):
        holder, (kind, text) = _field_path(node["children"][0]), _literal(node["children"][1])
        if holder and kind in ("STRING", "INTEGER"):
            return (*holder, text if kind == "STRING" else int(text))
    return ()


def _unchain(call: Node) -> None:
    """`url.lower()` is `lower(url)`, but the parser takes `url` for the function's schema."""
    *holder, name = call["qualified_name"]["path"]
    if holder and holder != ["main"]:
        call["arguments"].insert(0, {"name": "", "expression": _column_node(holder)})
        call.update(catalog="", schema="", qualified_name={"path": [name]})


def _column_node(names: list[str]) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": names}


def _column_nodes(tree: Node) -> list[Node]:
    return [node for node in walk(tree) if node.get("class") == "COLUMN_REF"]


def _literal(node: Node) -> tuple[str | None, str]:
    """Its kind and text, if it is a literal."""
    literal = node.get("literal", {})
    return literal.get("kind"), literal.get("text", "")


# Times. DuckDB's own casts drop an offset or a time zone without a word


def _compare_as_times(expression: Node) -> None:
    """Beside a literal that names its offset, text is an instant too, whatever its own offset."""
    for node in walk(expression):
        if node.get("class") in ("COMPARISON", "BETWEEN") or "COMPARE_" in str(node.get("type")):
            sides = ("left", "right", "input", "lower", "upper")
            operands = [node[side] for side in sides if side in node] + node.get("children", [])
            if any(INSTANT.fullmatch(_literal(operand)[1]) for operand in operands):
                for operand in operands:
                    _wrap(operand, "CAST(value AS TIMESTAMP)")


def _cast_through_utc(expression: Node) -> None:
    for node in walk(expression):
        if node.get("class") == "CAST":
            names = [part.get("type_name", "") for part in walk(node["type_expr"])]
            if any(map(TIME_TYPE.fullmatch, names)):
                _wrap(node["child"], "in_utc(value)")


def _wrap(node: Node, sql: str) -> None:
    """Make the node into this SQL, in which `value` stands for what it was."""
    [outer] = parse(f"SELECT {sql}")["statements"][0]["node"]["select_list"]
    [value] = [inner for inner in walk(outer) if inner.get("class") == "COLUMN_REF"]
    value.clear()
    value.update(node)
    node.clear()
    node.update(outer)


# Refusals


class BadSql(UsageError):
    def __init__(self, typed: str, cause: str) -> None:
        super().__init__(f"{typed!r} cannot be used: {cause}")


def advise(condition: str, otherwise: str) -> str:
    code = QUOTED.sub("''", condition)
    return (
        " ".join(fix for slip, fix in COMMON_MISTAKES.items() if re.search(slip, code)) or otherwise
    )


def _objection(node: Node) -> str | None:
    """Why a condition may not hold this node."""
    if "class" not in node:
        return None
    if node["class"] == "FUNCTION" and not node["is_operator"]:
        return _objection_to_function(node["function_name"].lower())
    if node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL"):
        if any(_literal(node[side])[0] == "NULL_LITERAL" for side in ("left", "right")):
            return "a comparison with null is never true. Write `is null` or `is not null`."
    if node["type"] == "ARRAY_EXTRACT" and _literal(node["children"][1]) == ("INTEGER", "0"):
        return "it has the index 0, and SQL counts from 1. Write [1] for the first."
    return REFUSED_CLASSES.get(node["class"])


def _objection_to_function(name: str) -> str | None:
    functions = _usable_functions()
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
def _usable_functions() -> dict[str, bool]:
    """Whether each has a form that gives one value, from its arguments alone.

    The forms that take a time zone, and what macros expand to, show in the plan: see `find_clash`.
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
    return dict(run_query(query))
