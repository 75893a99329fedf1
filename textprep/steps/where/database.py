"""The DuckDB that evaluates conditions. It can reach no file, no network and no extension."""

import json
from functools import cache
from typing import Any

import duckdb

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


def rows_of(query: str, *parameters: str) -> list[tuple[Any, ...]]:
    with connection() as own:
        return own.execute(query, parameters).fetchall()


def syntax_of(query: str) -> Any:
    return json.loads(rows_of("SELECT json_serialize_sql(?)", query)[0][0])


def plan_of(query: str) -> Any:
    """With every type resolved, and every cast written out."""
    return json.loads(rows_of("SELECT json_serialize_plan(?, optimize := false)", query)[0][0])


def sql_of(expression: dict[str, Any]) -> str:
    """The text of one node of what `syntax_of` gives."""
    syntax = syntax_of("SELECT 1")
    syntax["statements"][0]["node"]["select_list"] = [expression]
    [(query,)] = rows_of("SELECT json_deserialize_sql(?)", json.dumps(syntax))
    return str(query).removeprefix("SELECT ")


def nodes_of(tree: Any) -> list[dict[str, Any]]:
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


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
