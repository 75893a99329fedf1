"""Whether a clause can take values of certain types.

DuckDB casts text to a number for `=`, a number to a boolean for `and`, and so on, without a word.
Its plan shows those casts, and here each is a clash.
"""

import re
from collections.abc import Sequence
from typing import Any

from textprep.steps.where.condition import Clause
from textprep.steps.where.database import nodes_of, plan_of

FAMILIES = {
    "text": re.compile("VARCHAR"),
    "a number": re.compile("U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL|BIGNUM"),
    "a boolean": re.compile("BOOLEAN"),
    "a time": re.compile("DATE|TIME.*|INTERVAL"),
    "a list": re.compile("LIST|ARRAY"),
    "an object": re.compile("STRUCT|MAP"),
    "binary data": re.compile("BLOB"),
}
ZONED = re.compile("TIME.*(TZ|ZONE).*")
OFFSET = re.compile(r":\d\d(\.\d+)?( ?[-+](?!00:?(00)?$)\d\d(:?\d\d)?| (?!UTC$)[A-Za-z].*)$")
COLUMN = re.compile(r"\bclause\d+_field\d+\b")


def clash_in(clause: Clause, types: Sequence[str]) -> str | None:
    """`types` has one for each of the clause's columns."""
    columns = [
        f"CAST(NULL AS {own}) AS {name}" for name, own in zip(clause.columns, types, strict=True)
    ]
    answer = plan_of(f"SELECT {clause.to_check} FROM (SELECT {', '.join(columns) or 1})")
    if answer["error"]:
        return COLUMN.sub("the field", answer["error_message"].partition("\n")[0]).rstrip(".")
    [plan] = answer["plans"]
    if plan["children"][0]["type"] != "LOGICAL_PROJECTION":
        return "it takes or gives several rows"
    [expression] = plan["expressions"]
    nodes = nodes_of(expression)
    # Joining asks for text as plainly as a cast does.
    joined = [id(part) for node in nodes if _is_joining(node) for part in node["children"]]
    for node in nodes:
        if ZONED.fullmatch(str(node.get("id"))):
            return "it depends on a time zone, and timestamps here have none: they are in UTC"
        is_cast = node.get("type") == "OPERATOR_CAST" and id(node) not in joined
        if is_cast and (clash := _clash_in_cast(node)):
            return clash
    result = _type_of(expression)
    if result["id"] not in ("BOOLEAN", "NULL"):
        return f"it gives {_family_of(result) or result['id']}, and not true or false"
    return None


def _is_joining(node: dict[str, Any]) -> bool:
    is_function = node.get("type") == "BOUND_FUNCTION"
    return is_function and node["qname"]["path"][-1] in ("||", "concat", "concat_ws")


def _clash_in_cast(cast: dict[str, Any]) -> str | None:
    if cast["function_data"]["try_cast"]:  # the user asked for it
        return None
    [value] = cast["children"]
    source, target = _type_of(value), cast["return_type"]
    is_text_literal = value["type"] == "VALUE_CONSTANT" and _family_of(source) == "text"
    if is_text_literal and _family_of(target) == "a time":
        if OFFSET.search(str(value["value"].get("value"))):  # DuckDB would ignore it
            return "a time with an offset or a zone needs the word timestamp before it"
        return None
    return _clash_between(source, target)


def _clash_between(source: dict[str, Any], target: dict[str, Any]) -> str | None:
    given, wanted = _family_of(source), _family_of(target)
    if given and wanted and given != wanted:
        return f"it would take {given} for {wanted}"
    inner, wanted_inner = _inner_types(source), _inner_types(target)
    shared = [name for name in inner if name in wanted_inner]
    return next(filter(None, (_clash_between(inner[n], wanted_inner[n]) for n in shared)), None)


def _inner_types(sql_type: dict[str, Any]) -> dict[str, Any]:
    """A list's element, or an object's members."""
    details = sql_type.get("type_info") or {}
    if "child_type" in details:
        return {"": details["child_type"]}
    return {member["first"]: member["second"] for member in details.get("child_types", ())}


def _type_of(expression: dict[str, Any]) -> Any:
    if expression["type"] == "VALUE_CONSTANT":
        return expression["value"]["type"]
    return expression.get("return_type", {"id": "BOOLEAN"})


def _family_of(sql_type: dict[str, Any]) -> str | None:
    return next((name for name, ids in FAMILIES.items() if ids.fullmatch(sql_type["id"])), None)
