"""Text to times in UTC. DuckDB's own casts drop an offset or a time zone without a word."""

import re
from typing import Any

from textprep.steps.where.database import nodes_of, syntax_of
from textprep.steps.where.refusals import literal_of

TIME_TYPE = re.compile("DATE|DATETIME|TIME(STAMP)?(_[MUN]?S)?", re.IGNORECASE)
INSTANT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)")


def compare_as_times(expression: dict[str, Any]) -> None:
    """Beside a literal that names its offset, text is an instant too, whatever its own offset."""
    for node in nodes_of(expression):
        if node.get("class") in ("COMPARISON", "BETWEEN") or "COMPARE_" in str(node.get("type")):
            sides = ("left", "right", "input", "lower", "upper")
            operands = [node[side] for side in sides if side in node] + node.get("children", [])
            if any(INSTANT.fullmatch(literal_of(operand)[1]) for operand in operands):
                for operand in operands:
                    _wrap(operand, "CAST(value AS TIMESTAMP)")


def cast_through_utc(expression: dict[str, Any]) -> None:
    for node in nodes_of(expression):
        if node.get("class") == "CAST":
            names = [part.get("type_name", "") for part in nodes_of(node["type_expr"])]
            if any(map(TIME_TYPE.fullmatch, names)):
                _wrap(node["child"], "in_utc(value)")


def _wrap(node: dict[str, Any], sql: str) -> None:
    """Make the node into this SQL, in which `value` stands for what it was."""
    [outer] = syntax_of(f"SELECT {sql}")["statements"][0]["node"]["select_list"]
    [value] = [inner for inner in nodes_of(outer) if inner.get("class") == "COLUMN_REF"]
    value.clear()
    value.update(node)
    node.clear()
    node.update(outer)
