"""`textprep query`: DuckDB on the table `documents`, shut off from every file.

The table is a stream that is made while DuckDB reads it, and only of the columns that it asks for.
"""

import json
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote_to_bytes

import duckdb
import msgspec
import pyarrow as pa

from textprep import storage
from textprep.dataset.folder import STATE
from textprep.dataset.manifest import Manifest, load_manifest
from textprep.dataset.phases import list_datasets
from textprep.engine.cache import Cache, CacheMiss, read_bytes
from textprep.engine.resources import usable_cores
from textprep.errors import DataError, OutOfResources, TextprepError, UsageError
from textprep.inspection.documents import ONLY_DELIMITERS, DocumentTable, UnitTables
from textprep.inspection.input_locations import DocumentIndex, read_locations
from textprep.steps.where.database import SETTINGS, walk

MOST_THREADS = 8  # that make the table. More would only wait for the interpreter's lock
NO_DOMAIN = (
    " A job notes domains only if it has a step that judges each document, such as --where, "
    "--language or --classifier."
)


@contextmanager
def run_query(folder: str, sql: str) -> Iterator[pa.RecordBatchReader]:
    """The result is computed as it is read, so it may be of any size."""
    stream = _Stream(folder)
    with duckdb.connect(config=SETTINGS | {"threads": usable_cores()}) as database:
        try:
            statements = database.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise UsageError("A query is one `select`, and can change nothing. Write one.")
            stream.names = _find_columns(database, stream.table.schema, sql)
            database.register("streamed", stream)
            columns = [
                name if name in map(_quote, stream.names) else f"NULL::{kind} AS {name}"
                for name, kind in _sql_types(database)
            ]
            database.execute(
                f"DROP TABLE documents; CREATE VIEW documents AS SELECT {', '.join(columns)} FROM "
                "streamed; SET TimeZone = 'UTC'; SET lock_configuration = true"
            )
            yield _with_plain_sums(database.sql(sql)).to_arrow_reader()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            raise stream.failure or _explain(error, stream.table.schema) from None


def _with_plain_sums(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """A sum of whole numbers has 128 bits, which Arrow would give as a decimal."""
    columns = [
        f"#{number}{'::BIGINT' if str(kind) == 'HUGEINT' else ''} AS {_quote(name)}"
        for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1)
    ]
    return result.project(", ".join(columns)) if "HUGEINT" in map(str, result.types) else result


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_types(database: duckdb.DuckDBPyConnection) -> list[tuple[str, str]]:
    return [(_quote(row[0]), row[1]) for row in database.sql("DESCRIBE documents").fetchall()]


def _find_columns(database: duckdb.DuckDBPyConnection, schema: pa.Schema, sql: str) -> list[str]:
    """By the plan that DuckDB makes for an empty table. It needs one column to count the rows."""
    database.from_arrow(schema.empty_table()).create("documents")
    [(answer,)] = database.execute(
        "SELECT json_serialize_plan(?, optimize := false)", [sql]
    ).fetchall()
    if (plan := json.loads(answer))["error"]:
        return list(schema.names)
    read = {column["index"] for node in walk(plan) for column in node.get("column_indexes", ())}
    return [name for number, name in enumerate(schema.names) if number in read] or ["record"]


def _explain(error: Exception, schema: pa.Schema) -> TextprepError:
    cause = str(error).strip().partition("\n")[0].rstrip(".!")
    if isinstance(error, duckdb.OutOfMemoryException):
        return OutOfResources(f"The query needs more memory than there is ({cause}). Narrow it.")
    if isinstance(error, duckdb.PermissionException):
        return UsageError("A query can reach no file. Its only table is `documents`.")
    lacks_domain = "domain" in cause and "domain" not in schema.names
    return UsageError(
        f"DuckDB cannot run the query: {cause}. The table `documents` has the columns "
        f"{', '.join(schema.names)}.{NO_DOMAIN if lacks_domain else ''}"
    )


class _Stream:
    """DuckDB asks it for the rows anew wherever a query names the table."""

    def __init__(self, folder: str) -> None:
        folders = list_datasets(folder)
        manifests = list(map(load_manifest, folders))
        self.indexes = list(map(_read_index, folders, manifests))
        index, manifest = self.indexes[0], manifests[0]
        # Phases share the cache of the folder that holds them.
        output = folders[0].rpartition("/")[0] if "phase" in manifest.settings else folder
        root = os.fsdecode(unquote_to_bytes(index.cache)) or f"{output}/{STATE}"
        self.folder, self.cache = folder, Cache(root, "")
        phases = [] if folders == [folder] else [path.rpartition("/")[2] for path in folders]
        sources = [source.name for source in manifest.sources]
        self.table = DocumentTable(self.cache, index.columns, sources, phases, manifest.has_tokens)
        if ONLY_DELIMITERS in manifest.ledger.documents.dropped:
            from textprep.inspection.drops import read_drops  # slow to import

            for drop in read_drops(folders[0], manifest, [ONLY_DELIMITERS]):
                self.table.lost_in_packing.setdefault(drop.file, []).append(drop.record or 0)
        self.fix = "Build again with --recheck. From then on, give gc --keep-current."
        if manifest.appended_to:
            self.fix = "Build again from all of the input, without --append."
        self.names: list[str] = []
        self.failure: Exception | None = None  # DuckDB passes on only its text

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(map(self.table.schema.field, self.names))

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self.schema, self._batches())
        return reader.__arrow_c_stream__()

    def _units(self) -> Iterator[tuple[UnitTables, ...]]:
        """Each as every phase has it."""
        for parts in zip(*(index.parts for index in self.indexes), strict=True):
            data = (read_bytes(self.cache, part) for part in parts)
            yield from zip(
                *(msgspec.msgpack.decode(d, type=list[UnitTables]) for d in data), strict=True
            )

    def _batches(self) -> Iterator[pa.RecordBatch]:
        threads = min(usable_cores(), MOST_THREADS)
        waiting: deque[Future[pa.RecordBatch | None]] = deque()
        try:
            with ThreadPoolExecutor(threads) as pool:
                for unit in self._units():
                    waiting.append(pool.submit(self.table.make_batch, self.names, unit))
                    if len(waiting) > threads and (batch := waiting.popleft().result()):
                        yield batch
                yield from filter(None, (future.result() for future in waiting))
        except CacheMiss:
            self.failure = DataError(
                f"A query reads the cache, and {storage.shown(self.cache.root)} lacks part of it, "
                f"as after `textprep gc`. {self.fix}"
            )
            raise
        except Exception as error:
            self.failure = error
            raise


def _read_index(folder: str, manifest: Manifest) -> DocumentIndex:
    if manifest.kind == "evaluation":
        raise UsageError("A query is for the output of `build` or `curate`. Name one.")
    index = note.documents if (note := read_locations(folder, manifest)) else None
    if not index or index.records != manifest.ledger.documents.read:
        raise DataError(
            f"{storage.shown(folder)} has no index of all its documents: an older textprep has "
            f"built some of it, or its {STATE}/ is gone. Build again, without --append."
        )
    return index
