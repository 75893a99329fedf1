"""Fields that lie in folders' names, as in `language=en/part-0.parquet`. Their values are text."""

from collections.abc import Mapping
from urllib.parse import unquote

from textprep.readers.formats import Records
from textprep.readers.problems import BadRecord

NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(file_name: str) -> dict[str, str | None]:
    """The name is relative to the inputs' root, so the folders above that do not count."""
    fields = {}
    for folder in file_name.split("/")[:-1]:
        name, equals, value = folder.partition("=")
        if name and equals:
            fields[unquote(name)] = None if value == NULL else unquote(value)
    return fields


def with_partition(records: Records, partition: Mapping[str, str | None]) -> Records:
    """A record's own value comes first."""
    for number, record in records:
        if not isinstance(record, BadRecord):
            for name, value in partition.items():
                if record.get(name) is None:
                    record[name] = value
        yield number, record
