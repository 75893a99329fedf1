"""Stores the index from which `textprep query` makes its table. It holds no document."""

from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

import msgspec
from msgspec.structs import replace

from textprep.engine.cache import KEPT, Stored, StoredTable, write_together
from textprep.inspection.documents import BUILT_IN, PHASES, PassTables, UnitTables
from textprep.inspection.input_locations import DocumentIndex, MeasuredColumn
from textprep.passes.input_notes import encode_path
from textprep.passes.reading import merge_measures, with_their_blocks
from textprep.passes.run import CorpusRun, SourceRun
from textprep.selection.blocks import CorpusBlock, Origin, by_source_and_split
from textprep.selection.measures import AnyMeasure, Column
from textprep.selection.sampling import TIMES
from textprep.steps.base import masks_of
from textprep.steps.domains import Domains, need_domains

UNITS_IN_A_PART = 1000


def index_documents(run: CorpusRun, placed: Sequence[CorpusBlock]) -> list[Stored]:
    """`placed` are the last passes' blocks, with all that selection has decided."""
    units, parts = _list_units(run, placed), list[Stored]()
    while some := list(islice(units, UNITS_IN_A_PART)):
        parts += write_together(run.ctx.cache, KEPT, [[msgspec.msgpack.encode(some)]])
    return parts


def _list_units(run: CorpusRun, placed: Sequence[CorpusBlock]) -> Iterator[UnitTables]:
    last = by_source_and_split(placed)
    for source in run.sources:
        number, earlier = source.source.number, list(map(iter, source.blocks[:-1]))
        slots = [Domains.slot, *source.source.fields.slots]
        for file_set in source.file_sets:
            blocks = [*earlier, iter(last[number, file_set.split])]
            for of_unit in zip(*map(with_their_blocks, file_set.passes, blocks), strict=True):
                passes, measures = [], dict[str, list[StoredTable]]()
                for done, some in of_unit:
                    gone = filter(None, [*done.encoded.dropped, done.encoded.rejections])
                    passes.append(PassTables(list(gone), list(map(_without_measures, some))))
                    measures = merge_measures(some, slots) | measures  # the earlier has them all
                yield UnitTables(of_unit[0][0].origin(number), file_set.split, passes, measures)


def _without_measures(block: CorpusBlock) -> CorpusBlock:
    times = {TIMES: block.findings[TIMES]} if TIMES in block.findings else {}
    return replace(block, origin=Origin(0, [], []), measures={}, findings=times)


def describe_index(run: CorpusRun, parts: list[Stored]) -> DocumentIndex:
    """Without a path for the usual cache, so that the output may be moved."""
    cache = encode_path(run.ctx.cache.root) if run.ctx.job.cache_dir else ""
    records = sum(file_set.records for file_set in run.file_sets)
    return DocumentIndex(cache, _list_columns(run), parts, records)


def _list_columns(run: CorpusRun) -> list[MeasuredColumn]:
    """A name that is taken gets a number. DuckDB ignores the case of names."""
    columns: dict[str, MeasuredColumn] = {}
    for source in run.sources:
        number = source.source.number
        for wanted, measure in _list_measures(source):
            for name in chain([wanted], (f"{wanted}_{n}" for n in count(2))):
                if name.lower() in (*BUILT_IN, PHASES) or (
                    name == "domain" and measure.slot != Domains.slot
                ):
                    continue
                column = columns.setdefault(name.lower(), MeasuredColumn(name, {number: measure}))
                if column.arrow_type == measure.arrow_type:
                    if column.by_source.setdefault(number, measure) == measure:
                        break
    return list(columns.values())


def _list_measures(run: SourceRun) -> Iterator[tuple[str, AnyMeasure]]:
    source = run.source
    if need_domains(source.steps):
        yield "domain", Column(Domains.slot, "domain", "string")
        yield "bytes", Column(Domains.slot, "bytes", "int64")
    for step in source.steps:
        yield from step.made_fields.items()
    for step in (step for step in source.steps if not step.name):
        if step.field:
            name = step.usual_field or step.usual_reason.replace("-", "_")
            yield "language_score" if name == "language" else name, step.field
    # With `pii`, a record's fields may not stay in the cache.
    stored = [] if masks_of(source.steps) else chain(*source.fields.record_fields.values())
    for field in {field.of_record.name: field for field in stored}.values():
        name = field.of_record.name
        if field.as_column and name not in (source.job.main_field, "domain"):
            yield name, field.as_column
