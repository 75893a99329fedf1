"""What to tell the user of a field that an expression names and no record has."""

import difflib
from typing import Any

from textprep.errors import UsageError
from textprep.steps.base import TypedSql
from textprep.steps.where.condition import field_names, join_conditions

MOST_NAMES, MOST_RECORDS_NAMED = 60, 20
OTHERS = "other fields"  # a subject of the steps' notes


def name_others(records: list[dict[str, Any]]) -> list[str]:
    some = records[:MOST_RECORDS_NAMED]
    names = dict.fromkeys(name[:100] for record in some for name in field_names(record))
    # JSON may hold a name that is not Unicode, and a stored result may not.
    return [name for name in names if name.isprintable()][:MOST_NAMES]


def missing_field_error(sql: TypedSql, name: str, records: str, known: list[str]) -> UsageError:
    """`records` is such as "the first records"."""
    known = list(dict.fromkeys(known))
    advice = _advise(join_conditions(sql.parts), name, known)
    fields = f"The fields are {', '.join(map(repr, known[:20])) or 'none'}."
    lack = f"{sql.setting} names the field {name!r}, which none of {records} has."
    return UsageError(" ".join([lack, *advice, fields]))


def _advise(typed: str, name: str, known: list[str]) -> list[str]:
    holder, _, key = name.rpartition(".")
    by_lower_case = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    close += [other for other in by_lower_case if other.endswith(f".{name.lower()}")]
    advice = [f"Did you mean {by_lower_case[close[0]]!r}?"] if close else []
    if f'"{name}"' in typed:
        advice.append(f"Double quotes name a field. For text, use single ones: '{name}'.")
    elif name == "None":
        advice.append("For a missing value, write `is null`.")
    elif any(f in typed and not f.replace(".", "").isidentifier() for f in known):
        advice.append("Put a name with unusual characters in double quotes.")
    elif holder in known and not any(other.startswith(f"{holder}.") for other in known):
        advice = [
            f"If {holder!r} is a map, write {holder}['{key}']. If it is JSON that is stored as "
            f"text, write ({holder} ->> '{key}')."
        ]
    elif typed == name:
        advice.append("A step's score is a field if that step has the name, and comes earlier.")
    elif not close:
        advice.append(f"If it is text, put it in single quotes: '{name}'.")
    return advice
