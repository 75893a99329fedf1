"""`--where` as a step of a curation."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from textprep.readers.documents import ABSENT, drop_record, size_of
from textprep.readers.formats import format_by_name
from textprep.readers.unit_reader import Found, Held, Tally, UnitReader
from textprep.steps.where.condition import Condition, as_one
from textprep.steps.where.evaluation import Evaluator, Verdict
from textprep.steps.where.fields import Field, names_in
from textprep.steps.where.kinds import Kind, kind_of, kind_of_cell
from textprep.steps.where.refusals import refusal

VERSION = 2  # raise it when the same record and condition would give another verdict
HELD_BYTES = 8 << 20  # of records that wait for their verdicts; a query costs about 2 ms
MOST_NAMES, MOST_RECORDS_NAMED = 60, 20  # to suggest a field
UNTYPED_FORMATS = ("csv", "tsv")


class Where:
    libraries = ("duckdb",)
    bytes_per_second = 1e9

    def __init__(self, conditions: Sequence[str]) -> None:
        typed = as_one(conditions)
        try:
            condition = Condition(conditions)
            self.evaluator = Evaluator(condition)
        except RecursionError:
            raise refusal(typed, "it is nested too deeply. Use --apply in its place.") from None
        self.typed, self.fields = typed, condition.fields
        self.identity = "where", VERSION, duckdb.__version__, conditions
        self.recorded: dict[str, object] = {"where": typed}

    def passing(self, reader: UnitReader, is_whole: bool) -> Iterator[Found]:
        """The reader's records that pass. The others are dropped, or rejected."""
        wanted = [*reader.settings.wanted_fields(), *(field.to_read for field in self.fields)]
        records = reader.records(tuple(dict.fromkeys(wanted)), is_whole)
        for held in _read_ahead(reader, records):
            for found, verdict in zip(
                reader.revisit(held), self._verdicts(reader, held), strict=True
            ):
                if verdict is True:
                    yield found
                elif verdict is False:
                    drop_record(reader, found, "where")
                else:
                    reader.reject(found[0], found[1], verdict)

    def _verdicts(self, reader: UnitReader, held: list[Held]) -> list[Verdict]:
        records = [record for (_, _, record), _, _ in held]
        values = [field.values_in(records) for field in self.fields]
        self._note_fields(reader.tally, records, values)
        kinds = [_kinds(reader, held, *pair) for pair in zip(self.fields, values, strict=True)]
        return self.evaluator.verdicts(values, kinds, len(held))

    def _note_fields(
        self, tally: Tally, records: list[dict[str, Any]], values: list[list[Any]]
    ) -> None:
        lacking = [
            field.name
            for field, own in zip(self.fields, values, strict=True)
            if all(value is ABSENT for value in own)
        ]
        if tally.lacking_fields is None:
            some = records[:MOST_RECORDS_NAMED] if lacking else []
            names = dict.fromkeys(name[:100] for record in some for name in names_in(record))
            # JSON may hold a name that is not Unicode, and a receipt may not.
            tally.other_fields = [name for name in names if name.isprintable()][:MOST_NAMES]
            tally.lacking_fields = lacking
        tally.lacking_fields = [name for name in tally.lacking_fields if name in lacking]

    def unknown_field(self, tallies: Sequence[Tally], records: str) -> str | None:
        """A message, if a field is lacking in all of these units. `records` names their records."""
        lacking = [tally.lacking_fields for tally in tallies if tally.lacking_fields is not None]
        for field in self.fields if lacking else ():
            if all(field.name in names for names in lacking):
                known = list(dict.fromkeys(name for own in tallies for name in own.other_fields))
                advice = self._advice(field.name, known)
                return (
                    f"--where names the field {field.name!r}, which none of {records} has. {advice}"
                )
        return None

    def _advice(self, name: str, known: list[str]) -> str:
        holder, _, key = name.rpartition(".")
        by_lower_case = {other.lower(): other for other in known}
        close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
        close += [own for own in by_lower_case if own.endswith(f".{name.lower()}")]
        advice = [f"Did you mean {by_lower_case[close[0]]!r}?"] if close else []
        if f'"{name}"' in self.typed:
            advice.append(f"Double quotes name a field. For text, use single ones: '{name}'.")
        elif name == "None":
            advice.append("For a missing value, write `is null`.")
        elif any(own in self.typed and not own.replace(".", "").isidentifier() for own in known):
            advice.append("Put a name with unusual characters in double quotes.")
        elif holder in known and not any(own.startswith(f"{holder}.") for own in known):
            advice = [
                f"If {holder!r} is a map, write {holder}['{key}']. If it is JSON that is stored as "
                f"text, write ({holder} ->> '{key}')."
            ]
        elif not close:
            advice.append(f"If it is text, put it in single quotes: '{name}'.")
        return " ".join([*advice, f"The fields are {', '.join(map(repr, known[:20])) or 'none'}."])


def _read_ahead(reader: UnitReader, records: Iterator[Found]) -> Iterator[list[Held]]:
    held, size = [], 0
    for found in records:
        held.append((found, reader.ordinal, reader.member_of(found[0])))
        size += size_of(found[2])
        if size >= HELD_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def _kinds(reader: UnitReader, held: list[Held], field: Field, values: list[Any]) -> list[Kind]:
    """A CSV file's cells and the values in folders' names are text, whatever they stand for."""
    is_untyped = [
        file.format in UNTYPED_FORMATS or field.name in file.partition for file in reader.files
    ]
    if not any(is_untyped) and not any(member for _, _, member in held):
        return list(map(kind_of, values))
    return [
        kind_of_cell(value) if is_untyped[file] or _is_table(member, reader) else kind_of(value)
        for ((file, _, _), _, member), value in zip(held, values, strict=True)
    ]


def _is_table(member: str | None, reader: UnitReader) -> bool:
    """An archive's member is named like "a.csv:7" from its second record on."""
    name = (member or "").rstrip("0123456789").removesuffix(":")
    return bool(name) and (reader.settings.input_format or format_by_name(name)) in UNTYPED_FORMATS
