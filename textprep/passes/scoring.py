"""A transformer's scores for the documents that earlier steps have kept, in three stages.

1. Each unit is read again. Its texts that have no score yet are tokenized for the model, sorted by
   length, and cut into chunks.
2. The model scores the chunks. This stage alone needs its weights, and any GPU.
3. Each unit's scores become its blocks' measures.

A score depends on its text alone, so each unit keeps its scores by the texts' hashes. No later run
scores those texts again, whatever else has changed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from textprep import storage
from textprep.arrays import Array, Ragged, offsets_of
from textprep.dataset.folder import stem_for
from textprep.engine import warm
from textprep.engine.cache import (
    IDS,
    KEPT,
    Block,
    BlockData,
    Cache,
    CacheMiss,
    NotCached,
    StoredTable,
    read_column,
    read_sealed,
    read_table,
    write_blocks,
    write_sealed,
    write_tables,
)
from textprep.engine.context import Context, Stage
from textprep.errors import InputInFlux
from textprep.hashing import key_of
from textprep.passes.reading import FileSet, with_their_blocks
from textprep.passes.unit_task import UnitTask, UnitWork
from textprep.readers.unit_reader import UnitReader
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.sequences import SpilledList, picked
from textprep.steps import conversations
from textprep.steps.classifier import SCORE, Classifier
from textprep.steps.models.transformer import ModelTokenizer, TransformerModel, plan_batches
from textprep.steps.plan import Pass

VERSION = 1  # raise it when the same scores would give other measures
# For a model of BERT's size. A chunk is at least some seconds of work.
TOKENS_PER_SECOND = {"cpu": 500, "cuda": 200_000}
CHUNK_TOKENS = {"cpu": 2048, "cuda": 1 << 21}
MOST_SORTED_TOKENS, MOST_SORTED_TEXTS = 1 << 24, 1 << 18  # that a task holds
MOST_CHUNKS = 64  # of those, lest the driver's lists and the cache's files grow with the texts
PREPARING_RATE = 5e6
HASH = "S16"


class Scorer(NamedTuple):
    step: Classifier
    work: UnitWork
    edits: Pass  # the steps of its pass that come before it

    @property
    def device(self) -> str:
        return "cuda" if self.step.gpus else "cpu"


class UnitToScore(Struct):
    task: UnitTask
    key: str
    encoded: str  # the cache file of its pass's result
    blocks: list[CorpusBlock]
    # Where its known scores are noted: by its bytes, and by its name. So they outlast a new name,
    # and an edit to the file.
    notes: list[str]


class Prepared(Struct):
    texts: StoredTable  # for each document of the unit: its `ordinal`, its `hash`, and any score
    chunks: list[Block]  # their tables have each text's `hash` and `length`


class ScoredChunk(Struct):
    table: StoredTable
    device: str


class ScoredUnit(Struct):
    unit: UnitToScore
    texts: StoredTable  # see `Prepared`
    chunks: list[StoredTable]


class Scored(Struct):
    tables: list[StoredTable]  # the measure, for each block
    kept: list[str]  # further cache files, so that `gc --keep-current` leaves them


def score_kept(
    ctx: Context,
    step: Classifier,
    work: UnitWork,
    file_sets: list[FileSet],
    blocks: Sequence[CorpusBlock],
) -> Sequence[CorpusBlock]:
    """The blocks of the latest pass, with the step's measure."""
    steps = list(work.plan.steps)
    scorer = Scorer(step, work, Pass(work.plan.parsing, steps[: steps.index(step)]))
    units = SpilledList(UnitToScore, _list_units(scorer, file_sets, iter(blocks)))
    results, due = SpilledList(Scored), []
    for number, unit in enumerate(units):
        if known := ctx.recall(unit.key, Scored):
            results[number] = known
        else:
            due.append(number)
    if due and ctx.job.dry_run:
        raise NotCached
    for number, result in zip(due, _score_units(ctx, scorer, picked(units, due)), strict=True):
        results[number] = result

    tables = (table for result in results for table in result.tables)
    pairs = zip(blocks, tables, strict=True)
    scored = (replace(b, measures=b.measures | {step.slot: [table]}) for b, table in pairs)
    return SpilledList(CorpusBlock, scored)


def _list_units(
    scorer: Scorer, file_sets: list[FileSet], blocks: Iterator[CorpusBlock]
) -> Iterator[UnitToScore]:
    model = key_of(VERSION, scorer.step.identity)
    for file_set in file_sets:
        units = zip(with_their_blocks(file_set.units, blocks), file_set.passes[0], strict=True)
        for ((done, of_unit), first), task in zip(units, file_set.tasks, strict=True):
            contents = [block.identity for block in of_unit]
            key = key_of(model, scorer.edits.text_key, done.encoded.file, contents)
            names = first.encoded.hashes, done.unit.name
            notes = [f"{KEPT}/{stem_for(model, name)}.json" for name in names]
            if of_unit:
                yield UnitToScore(task, key, done.encoded.file, of_unit, notes)


def _score_units(ctx: Context, scorer: Scorer, units: Sequence[UnitToScore]) -> Sequence[Scored]:
    on_gpu = scorer.step.gpus > 0
    preparing = Stage(
        "Preparing to score",
        prepare_unit,
        scorer,
        units,
        lambda unit: unit.task.unit.size,
        bytes_per_second=PREPARING_RATE,
    )
    prepared = ctx.map(preparing)
    chunks = SpilledList(Block, chain.from_iterable(unit.chunks for unit in prepared))
    scoring = Stage(
        "Scoring",
        score_chunk,
        (ctx.cache, scorer.step),
        chunks,
        size=lambda chunk: chunk.size.token_bytes,
        key=lambda chunk: key_of(VERSION, scorer.step.identity, chunk.identity),
        bytes_per_second=TOKENS_PER_SECOND[scorer.device] * np.dtype(np.int32).itemsize,
        needs_gpu=on_gpu,
    )
    scores, items = iter(ctx.map(scoring)), SpilledList(ScoredUnit)
    for unit, made in zip(units, prepared, strict=True):
        of_unit = list(islice(scores, len(made.chunks)))
        items.append(ScoredUnit(unit, made.texts, [chunk.table for chunk in of_unit]))
        scorer.step.documents_scored += sum(chunk.table.rows for chunk in of_unit)
        if on_gpu and any(chunk.device == "cpu" for chunk in of_unit):
            ctx.warnings.append("Ray has a GPU that its machine lacks, so the CPU has scored.")
    keeping = Stage(
        "", keep_scores, ctx.cache, items, lambda i: i.texts.bytes, lambda i: i.unit.key
    )
    return ctx.map(keeping)


def prepare_unit(scorer: Scorer, unit: UnitToScore) -> Prepared:
    work, cache, model = scorer.work, scorer.work.cache, scorer.step.model
    assert isinstance(model, TransformerModel)
    known, kept = _sorted_by_hash(_read_noted(cache, unit.notes)), []
    for block in unit.blocks:
        documents = BlockDocuments(cache, block)
        kept.append(documents.column("ordinal")[documents.is_kept])
    wanted = np.concatenate(kept)

    def load_tokenizer() -> ModelTokenizer:
        return warm.kept_for(prepare_unit, model.recorded, lambda: ModelTokenizer(model))

    def read(reader: UnitReader) -> Prepared:
        tables, chunks, due = list[pa.Table](), list[Block](), dict[bytes, Array]()

        def flush() -> None:
            if due:
                chunks.extend(_write_chunks(cache, due, load_tokenizer(), scorer.device))
            due.clear()

        for batch in work.plan.read(reader, work.encoder.reads_records):
            batch = batch._replace(file_names=reader.unit.file_names)
            batch, _ = scorer.edits.run(batch, (), lambda step: step.load())
            texts = conversations.dialogues(batch) if batch.conversations else batch.texts
            hashes, ordinals = list(map(xxh3_128_digest, texts)), batch.table["ordinal"].to_numpy()
            scores = _look_up(known, np.array(hashes, HASH))
            tables.append(
                _score_table(np.array(hashes, HASH), scores).append_column("ordinal", [ordinals])
            )

            lacking = np.flatnonzero(np.isin(ordinals, wanted) & np.isnan(scores)).tolist()
            if new := {hashes[n]: texts[n] for n in lacking if hashes[n] not in due}:
                ids = load_tokenizer().encode(list(new.values()))
                due.update(zip(new, ids.to_arrays(), strict=True))
            if sum(map(len, due.values())) >= MOST_SORTED_TOKENS or len(due) >= MOST_SORTED_TEXTS:
                flush()
        flush()
        return Prepared(write_tables(cache, cache.scratch, [pa.concat_tables(tables)])[0], chunks)

    reader = work.open(unit.task)
    if work.cache_file(work.key, reader) != unit.encoded:
        path = storage.shown(unit.task.unit.ranges[0].file.path)
        raise InputInFlux(f"{path} has changed while the job ran. Run the command again.")
    return reader.consume(read)


def _write_chunks(
    cache: Cache, texts: dict[bytes, Array], tokenizer: ModelTokenizer, device: str
) -> list[Block]:
    """Of whole batches. Among so many texts, nearly every batch is full."""
    hashes, rows = list(texts), list(texts.values())
    numbers_by_chunk, tokens = defaultdict[int, list[int]](list), 0
    chunk_tokens = max(CHUNK_TOKENS[device], sum(map(len, rows)) // MOST_CHUNKS)
    for batch in plan_batches(rows, tokenizer.max_length, device):
        numbers_by_chunk[tokens // chunk_tokens] += batch.texts.values()
        tokens += batch.rows * batch.length
    chunks = []
    for numbers in numbers_by_chunk.values():
        ids = Ragged.of_arrays([rows[number] for number in numbers])
        of_texts = _as_column(np.array([hashes[number] for number in numbers], HASH))
        table = pa.table({"hash": of_texts, "length": ids.lengths})
        chunks.append(BlockData(table, {IDS: [ids.values]}))
    return write_blocks(cache, cache.scratch, chunks)


def score_chunk(shared: tuple[Cache, Classifier], chunk: Block) -> ScoredChunk:
    cache, step = shared
    model = warm.kept_for(score_chunk, key_of(step.identity, step.gpus), step.load)
    table = read_table(cache, chunk.table)
    ids = Ragged(read_column(cache, chunk.columns[IDS]), offsets_of(table["length"].to_numpy()))
    [scores] = write_tables(cache, KEPT, [_score_table(_hashes_of(table), model.score(ids))])
    return ScoredChunk(scores, model.device)


def keep_scores(cache: Cache, item: ScoredUnit) -> Scored:
    texts = read_table(cache, item.texts)
    new = _sorted_by_hash([read_table(cache, table) for table in item.chunks])
    scores = np.fmax(texts[SCORE].to_numpy(), _look_up(new, _hashes_of(texts)))  # one is NaN
    of_unit = _score_table(_hashes_of(texts), scores).filter(~np.isnan(scores))
    # With those of the same bytes that an earlier step has kept from this run.
    hashes, merged = _sorted_by_hash([of_unit, *_read_noted(cache, item.unit.notes[:1])])
    [known] = write_tables(cache, KEPT, [_score_table(hashes, merged)])
    for note in item.unit.notes:
        write_sealed(cache.path(note), known)

    tables = []
    for block in item.unit.blocks:
        documents = BlockDocuments(cache, block)
        ordinals = documents.column("ordinal")
        of_block = scores[texts["ordinal"].to_numpy().searchsorted(ordinals)]
        # A document that has gone may have a score from an earlier run, which a fresh one lacks.
        of_block[~documents.is_kept] = np.nan
        tables.append(pa.table({SCORE: of_block, "ordinal": ordinals}))
    return Scored(write_tables(cache, KEPT, tables), [known.file, *item.unit.notes])


# Scores by their texts' hashes


def _score_table(hashes: Array, scores: Array) -> pa.Table:
    return pa.table({"hash": _as_column(hashes), SCORE: scores})


def _as_column(hashes: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(hashes.tobytes())]
    return pa.Array.from_buffers(pa.binary(hashes.itemsize), len(hashes), buffers)


def _hashes_of(table: pa.Table) -> Array:
    return np.array(table["hash"].to_pylist(), HASH)


def _sorted_by_hash(tables: list[pa.Table]) -> tuple[Array, Array]:
    table = pa.concat_tables([_score_table(np.empty(0, HASH), np.empty(0)), *tables])
    hashes, firsts = np.unique(_hashes_of(table), return_index=True)
    return hashes, table[SCORE].to_numpy()[firsts]


def _read_noted(cache: Cache, notes: list[str]) -> list[pa.Table]:
    tables = []
    for stored in {read_sealed(cache.path(note), StoredTable) for note in notes}:
        with suppress(CacheMiss):  # then they are scored again
            tables += [read_table(cache, stored)] if stored else []
    return tables


def _look_up(known: tuple[Array, Array], hashes: Array) -> Array:
    """NaN for a text that has no score."""
    found, scores = known
    if not len(found):
        return np.full(len(hashes), np.nan)
    places = found.searchsorted(hashes) % len(found)
    return np.where(found[places] == hashes, scores[places], np.nan)
