"""DuckDB, shut off from files, the network and extensions: its parser, and its check of types."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import duckdb

Node: TypeAlias = dict[str, Any]  # of a syntax tree or a plan, as DuckDB writes them in JSON

SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
}

# Text with an offset or a time zone after its time, as the same instant in UTC. If that cannot be
# told, it gives text that no cast takes. Any other value stays as it is.
IN_UTC = r"""
    CREATE MACRO text_in_utc(text) AS CASE
        WHEN NOT regexp_matches(text, ':\d\d(\.\d*)?( *[-+]\d| +[A-Za-z])') THEN nullif(text, '')
        ELSE coalesce(
            TRY_CAST(regexp_replace(text, ' +([-+]\d)', '\1') AS TIMESTAMPTZ)::TIMESTAMP::VARCHAR,
            try(timezone('UTC', regexp_extract(text, '^ *\d+:.*[-+].*')::TIMETZ)::TIME::VARCHAR),
            'an unknown time or time zone in ' || text
        )
    END;
    CREATE MACRO in_utc
        (text VARCHAR) AS text_in_utc(trim(text, '"')),  -- a JSON string has quotes
        (texts VARCHAR[]) AS list_transform(texts, lambda text: text_in_utc(text)),
        (other) AS other
"""

FAMILIES = {
    "text": re.compile("VARCHAR"),
    "a number": re.compile("U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL|BIGNUM"),
    "a boolean": re.compile("BOOLEAN"),
    "a time": re.compile("DATE|TIME.*|INTERVAL"),
    "a list": re.compile("LIST|ARRAY"),
    "an object": re.compile("STRUCT|MAP"),
    "binary data": re.compile("BLOB"),
}


class Result(NamedTuple):
    families: tuple[str, ...]
    words: str
    sql: str  # around the expression


# By what an expression gives: see `TypedSql`.
RESULTS = {
    "condition": Result(("a boolean",), "true or false", "coalesce({}, false)"),
    "number": Result(("a number",), "a number", "CAST(({}) AS DOUBLE)"),
    "group": Result(
        ("text", "a number", "a boolean", "a time"),
        "one plain value",
        # One file's 1 is another's 1.0.
        r"regexp_replace(CAST(({}) AS VARCHAR), '^(-?\d+)\.0$', '\1')",
    ),
}
ZONED = re.compile("TIME.*(TZ|ZONE).*")
OFFSET = re.compile(r":\d\d(\.\d+)?( ?[-+](?!00:?(00)?$)\d\d(:?\d\d)?| (?!UTC$)[A-Za-z].*)$")


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=SETTINGS)
    # Both would else come from the machine's own settings.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute(IN_UTC)
    database.execute("SET lock_configuration = true")
    return database


def connection() -> duckdb.DuckDBPyConnection:
    """For one thread."""
    return _database().cursor()


def run_query(query: str, *parameters: str) -> list[tuple[Any, ...]]:
    with connection() as cursor:
        return cursor.execute(query, parameters).fetchall()


def parse(query: str) -> Any:
    return json.loads(run_query("SELECT json_serialize_sql(?)", query)[0][0])


def to_sql(expression: Node) -> str:
    """The text of one node of what `parse` gives."""
    syntax = parse("SELECT 1")
    syntax["statements"][0]["node"]["select_list"] = [expression]
    [(query,)] = run_query("SELECT json_deserialize_sql(?)", json.dumps(syntax))
    return str(query).removeprefix("SELECT ")


def walk(tree: Any) -> list[Node]:
    """Every object in a syntax tree or a plan."""
    found, waiting = [], [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            found.append(node)
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
    return found


def find_clash(expression_sql: str, column_types: Mapping[str, str], gives: str) -> str | None:
    """Why the expression cannot give what it should for columns of these types, if it cannot.

    DuckDB casts text to a number for `=`, a number to a boolean for `and`, and so on, without a
    word. Its plan shows those casts, and here each is a clash. Only a TRY_CAST passes.
    """
    columns = [f"CAST(NULL AS {sql_type}) AS {name}" for name, sql_type in column_types.items()]
    query = f"SELECT {expression_sql} FROM (SELECT {', '.join(columns) or 1})"
    answer = json.loads(run_query("SELECT json_serialize_plan(?, optimize := false)", query)[0][0])
    if answer["error"]:
        return str(answer["error_message"]).partition("\n")[0].rstrip(".")
    [plan] = answer["plans"]
    if plan["children"][0]["type"] != "LOGICAL_PROJECTION":
        return "it takes or gives several rows"
    [expression] = plan["expressions"]
    nodes = walk(expression)
    # Joining asks for text as plainly as a cast does.
    joined = [id(part) for node in nodes if _is_joining(node) for part in node["children"]]
    for node in nodes:
        if ZONED.fullmatch(str(node.get("id"))):
            return "it depends on a time zone, and timestamps here have none: they are in UTC"
        is_cast = node.get("type") == "OPERATOR_CAST" and id(node) not in joined
        if is_cast and (clash := _cast_clash(node)):
            return clash
    result, wanted = _type_of(expression), RESULTS[gives]
    if result["id"] != "NULL" and _family_of(result) not in wanted.families:
        return f"it gives {_family_of(result) or result['id']}, and not {wanted.words}"
    return None


def _is_joining(node: Node) -> bool:
    is_function = node.get("type") == "BOUND_FUNCTION"
    return is_function and node["qname"]["path"][-1] in ("||", "concat", "concat_ws")


def _cast_clash(cast: Node) -> str | None:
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


def _clash_between(source: Node, target: Node) -> str | None:
    given, wanted = _family_of(source), _family_of(target)
    if given and wanted and given != wanted:
        return f"it would take {given} for {wanted}"
    inner, wanted_inner = _inner_types(source), _inner_types(target)
    shared = [name for name in inner if name in wanted_inner]
    return next(filter(None, (_clash_between(inner[n], wanted_inner[n]) for n in shared)), None)


def _inner_types(sql_type: Node) -> dict[str, Node]:
    """A list's element, or an object's members."""
    details = sql_type.get("type_info") or {}
    if "child_type" in details:
        return {"": details["child_type"]}
    return {member["first"]: member["second"] for member in details.get("child_types", ())}


def _type_of(expression: Node) -> Any:
    if expression["type"] == "VALUE_CONSTANT":
        return expression["value"]["type"]
    return expression.get("return_type", {"id": "BOOLEAN"})


def _family_of(sql_type: Node) -> str | None:
    return next((name for name, ids in FAMILIES.items() if ids.fullmatch(sql_type["id"])), None)
