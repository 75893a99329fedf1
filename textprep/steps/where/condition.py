"""A condition as it was typed, to SQL whose fields are plain columns."""

import copy
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from textprep.steps.where.database import nodes_of, sql_of, syntax_of
from textprep.steps.where.fields import Field
from textprep.steps.where.refusals import (
    ALONE,
    advice_on,
    first_objection,
    literal_of,
    refusal,
)
from textprep.steps.where.times import cast_through_utc, compare_as_times

Node = dict[str, Any]

SYNTAX_FIX = (
    "Write one SQL condition, with text in single quotes, and in double quotes any field whose "
    "name is an SQL word or has unusual characters."
)
# SQL's functions without brackets, which DuckDB's parser takes for columns.
CLOCK_WORDS = re.compile("current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)
ORDERINGS = re.compile("COMPARE_(LESS|GREATER|BETWEEN|NOT_BETWEEN).*")
START = "SELECT "


class Clause(NamedTuple):
    """What stands between `and`, `or` and `not`. Each has its own columns, and their own types."""

    shown: str  # for messages
    to_check: str  # with each of the user's casts as TRY_CAST, to tell them from DuckDB's own
    columns: dict[str, int]  # each with its field's number
    orders_fields: bool  # as `a < b` does, which text and numbers can both do


class Condition:
    def __init__(self, parts: Sequence[str]) -> None:
        """All `parts` must hold. Each is parsed alone, so none can reach into the next."""
        self.typed = as_one(parts)
        self.fields: list[Field] = []
        self.members: set[str] = set()  # those that a lambda takes of its parameter, as in `x.role`
        self.clauses: list[Clause] = []
        expressions = list(map(_one_expression, parts))
        for typed, expression in zip(parts, expressions, strict=True):
            if objection := first_objection(expression):
                raise refusal(typed, objection)
            compare_as_times(expression)
            self._split(expression)
            cast_through_utc(expression)
        self.sql = as_one(list(map(sql_of, expressions)))

    def _split(self, node: Node) -> None:
        if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
            for child in node["children"]:
                self._split(child)
            return
        shown, columns = sql_of(node), dict[str, int]()
        self._name_columns(node, columns, parameters=set())
        to_check = copy.deepcopy(node)
        for inner in nodes_of(to_check):
            if inner.get("class") == "CAST":
                inner["try_cast"] = True
        orders_fields = len(columns) > 1 and bool(ORDERINGS.fullmatch(node["type"]))
        self.clauses.append(Clause(shown, sql_of(to_check), columns, orders_fields))

    def _name_columns(self, node: Any, columns: dict[str, int], parameters: set[str]) -> None:
        """Put a column in each field's place. `parameters` are those of the lambdas around it."""
        if isinstance(node, dict):
            if node.get("syntax_type") == "LAMBDA_KEYWORD":
                names = [own["column_names"][0] for own in _column_nodes(node["lhs"])]
                parameters = parameters | set(map(str.lower, names))
            if node.get("class") == "FUNCTION":
                _unchain(node)
            if path := _path_of(node):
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
            raise refusal(self.typed, f"{field.name} reads the clock. {ALONE} Write the date out.")
        if field not in self.fields:
            self.fields.append(field)
        number = self.fields.index(field)
        column = f"clause{len(self.clauses)}_field{number}"
        columns[column] = number
        alias = node.get("alias", "")
        node.clear()
        node.update(_column_node([column]), alias=alias)


def as_one(conditions: Sequence[str]) -> str:
    return conditions[0] if len(conditions) == 1 else f"({') and ('.join(conditions)})"


def _one_expression(typed: str) -> Node:
    syntax = syntax_of(START + typed)
    if syntax["error"] and syntax["error_type"] == "parser":
        cause = syntax["error_message"].partition("\n")[0]
        raise refusal(typed, f"it is not valid SQL ({cause}). {advice_on(typed, SYNTAX_FIX)}")
    if not syntax["error"] and len(syntax["statements"]) == 1:
        query = syntax["statements"][0]["node"]
        bare = syntax_of("SELECT 1")["statements"][0]["node"]
        expressions = query.get("select_list", [])
        has_no_more = query | {"select_list": None} == bare | {"select_list": None}
        if has_no_more and len(expressions) == 1 and not expressions[0]["alias"]:
            expression: Node = expressions[0]
            return expression
    fix = advice_on(typed, "Join conditions with `and` or `or`, and put text in single quotes.")
    raise refusal(typed, f"it is more than one condition. {fix}")


def _path_of(node: Node) -> tuple[str | int, ...]:
    """Of `a.b`, `a['b']` or `a[1].b`. Anything else has none."""
    if node.get("class") == "COLUMN_REF":
        return tuple(node["column_names"])
    if node.get("type") in ("STRUCT_EXTRACT", "ARRAY_EXTRACT"):
        holder, (kind, text) = _path_of(node["children"][0]), literal_of(node["children"][1])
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
    return [node for node in nodes_of(tree) if node.get("class") == "COLUMN_REF"]
