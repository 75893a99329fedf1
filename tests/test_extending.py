"""A step, a format, a source or a tokenizer is its own code, and one line that names it."""

import json
import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from support import build, cli, documents, jsonl, pieces, reference, shards, texts, write

import textprep
from textprep import cleaning, storage
from textprep.arrays import Ragged
from textprep.config.base import Section
from textprep.config.jobs import BuildJob
from textprep.dataset import formats as shard_formats
from textprep.dataset.ledger import Ledger
from textprep.dataset.shards import write_shard
from textprep.engine.context import Context, Stage
from textprep.engine.gathering import Gatherer
from textprep.engine.progress import Progress, Timed
from textprep.outputs.output import GroupWriter, Output, write_corpus
from textprep.outputs.publishing import Written, confirm_files
from textprep.passes.accounting import account_for
from textprep.passes.encoder import EncodedBatch, Encoder
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus
from textprep.readers import formats as input_formats
from textprep.readers.corpus import PROVIDERS
from textprep.readers.listing import DataFiles
from textprep.selection.blocks import COMPARED, BlockDocuments, CorpusBlock
from textprep.selection.filters import Filter, Threshold, filter_blocks
from textprep.selection.grouping import Group, kept_rows
from textprep.selection.measures import Column
from textprep.steps import STEPS
from textprep.steps.base import CorpusStep, Step, StepResult
from textprep.tokenizers import loading
from textprep.tokenizers.base import Tokenizer


class MaxCommas(Step):
    """`max_commas = 3` drops the texts that have more."""

    class settings_type(Section):
        max_commas: int

    usual_reason = identity = "commas"

    def __init__(self, settings, around):
        self.limit, self.recorded = settings.max_commas, settings.model_dump()

    def run(self, texts, loaded):
        return StepResult(texts, {"count": np.array([text.count(b",") for text in texts.each])})

    def filters(self):
        measure = {"column": "count", "description": "commas", "scale": "count"}
        return [
            Threshold(reason=self.reason, step=self.slot, side="max", limit=self.limit, **measure)
        ]

    @property
    def field(self):
        return Column(self.slot, "count")


def test_a_step(monkeypatch, corpus, out):
    monkeypatch.setitem(STEPS, "max_commas", f"{__name__}:MaxCommas")
    counts = [text.count(",") for seed in range(5) for text in texts(40, seed)]
    for limit in (3, 2):
        steps = [{"max_commas": limit, "name": "c"}, {"where": "c > 0"}]
        summary = build(corpus, out, steps=steps)
        dropped = {"c": sum(count > limit for count in counts), "where": counts.count(0)}
        assert summary.ledger.documents.dropped == dropped
    assert summary.units_tokenized == summary.units_measured == 0
    textprep.verify(out)
    assert "3 commas, above the limit of 2" in cli("inspect", out, "--dropped").stdout


class Longest(CorpusStep):
    """`longest = 10` keeps that many texts of the whole corpus, and any that are as long."""

    class settings_type(Section):
        longest: int

    usual_reason, identity = "not_longest", "bytes"

    def __init__(self, settings, around):
        self.count, self.recorded = settings.longest, settings.model_dump()

    def run(self, texts, loaded):
        return StepResult(texts, {"bytes": np.array(list(map(len, texts.each)))})

    def judge(self, ctx, blocks, old):
        stage = Stage("Ranking", top_sizes, (ctx.cache, self.count), blocks, lambda block: 1)
        least = sorted(size for sizes in ctx.map(stage) for size in sizes)[-self.count]
        shorter = Shorter(reason=self.reason, step=self.slot, least=least)
        return filter_blocks(ctx, "Ranking", blocks, [shorter])


def top_sizes(shared: tuple, block: CorpusBlock) -> list[int]:
    cache, count = shared
    opened = BlockDocuments(cache, block)
    return sorted(opened.measures(COMPARED)["bytes"].filter(opened.is_kept).to_pylist())[-count:]


class Shorter(Filter, frozen=True, kw_only=True):
    least: int

    def drops(self, documents):
        return documents.measures(COMPARED)["bytes"].to_numpy() < self.least


def test_a_corpus_step(monkeypatch, corpus, out, small_units):
    monkeypatch.setitem(STEPS, "longest", f"{__name__}:Longest")
    every = [text for seed in range(5) for text in texts(40, seed)]
    for count in (10, 12):
        steps = [{"longest": count}, {"apply": lambda record: record["text"][:20]}]
        build(corpus, out, steps=steps, eos=False)
        longest = sorted(every, key=lambda text: len(text.encode()))[-count:]
        assert documents(out) == [reference()(text[:20]) for text in every if text in longest]
    with pytest.raises(textprep.TextprepError, match="The step longest needs all documents"):
        build(corpus, out, steps=steps, eos=False, append=True)


class PairEncoder(Encoder):
    """A question's bytes and an answer's, as two sequences."""

    identity, needs_records = "pairs", True

    def encode(self, reader, batches, notes):
        for batch in batches:
            answers = [record["answer"].encode() for record in batch.records]
            sides = {"question": Ragged.of_bytes(batch.texts), "answer": Ragged.of_bytes(answers)}
            yield EncodedBatch.of_sequences(batch, sides, "uint8")


class PairShards(Output):
    key = "pairs"

    def writer(self, ctx, blocks):
        return GroupWriter(write_pairs, ctx.cache, self.key, fields={})


def write_pairs(permitted: tuple, group: Group) -> Written:
    cache, permit = permitted
    gatherer = Gatherer(cache, kept_rows(cache, group.blocks))
    pairs = gatherer.gather(np.argsort(gatherer.table["key"].to_numpy()))
    sides = {
        name: list(map(bytes.decode, side.to_bytes())) for name, side in pairs.sequences().items()
    }
    index = pa.table({"record": pairs.table["record"]})
    content = {".json": [json.dumps(sides).encode()]}
    shard = write_shard(permit, group.split, group.name, content, index, rows=len(index))
    written = Written([shard], Ledger())
    written.ledger.documents.written = len(index)
    return confirm_files(permit.output, written)


def test_an_encoder_of_two_sequences(tmp_path, out, small_units):
    pairs = dict(zip(texts(200), texts(200, seed=1), strict=True))
    lines = [json.dumps({"text": text, "answer": pairs[text]}) for text in [*pairs, *pairs]]
    file = write(tmp_path / "pairs.jsonl", "\n".join(lines).encode())
    job = BuildJob(inputs=file, output=out, dedup=True, shuffle=True, executor="inline")
    with Context(job, Timed(Progress())) as ctx:
        corpus = Corpus(job)
        ctx.open_output("dataset")
        run = CorpusRun(ctx, corpus, lambda source: PairEncoder())
        run.run_steps()
        written = write_corpus(run, PairShards(), account_for(run).ledger)
    [shard] = written.shards["train"]
    sides = json.loads((out / shard.path).read_text())
    assert dict(zip(sides["question"], sides["answer"], strict=True)) == pairs
    assert sides["question"] != list(pairs) and written.ledger.documents.dropped == {
        "duplicate": 200
    }


@pytest.fixture
def add_module(monkeypatch):
    return lambda package, name, **members: monkeypatch.setitem(
        sys.modules, f"{package.__name__}.{name}", SimpleNamespace(**members)
    )


def test_an_input_format(add_module, monkeypatch, tmp_path, out):
    def records(scan):
        texts = scan.stream.read().removeprefix(b"BARS").split(b"|")
        return ((number, {"text": text}) for number, text in enumerate(texts, 1))

    add_module(input_formats, "bars", records=records)
    entry = input_formats.Format("bars", ".bars", (b"BARS",))
    monkeypatch.setitem(input_formats.FORMATS, "bars", entry)
    build(write(tmp_path / "a.bars", b"BARSone|two"), out, eos=False)
    assert documents(out) == list(map(reference(), ["one", "two"]))


def test_a_source(monkeypatch, out):
    def find(settings, keep):
        if settings.inputs[0].startswith("count://"):
            rows = jsonl(map(str, range(int(settings.inputs[0].removeprefix("count://")))))
            return DataFiles({"": [("numbers.jsonl", keep(rows))]}, {})
        return None

    monkeypatch.setattr("textprep.readers.corpus.PROVIDERS", [find, *PROVIDERS])
    build("count://3", out, eos=False)
    assert documents(out) == list(map(reference(), "012"))


def test_a_shard_format(monkeypatch, corpus, out):
    class BigEndian(shard_formats.ShardFormat):
        suffixes = (".big",)

        def encode(self, rows, layout):
            return {".big": [rows.ids.byteswap().tobytes()]}

        def ids(self, data, layout):
            return np.frombuffer(data, layout.dtype).byteswap()

    monkeypatch.setitem(shard_formats.FORMATS, "big", BigEndian())
    build(corpus, out)
    first_row = textprep.open_dataset(out)[0].tolist()
    for seq_len in (64, 1024):  # the second build must know the first one's files
        build(corpus, out, format="big", seq_len=seq_len)
        textprep.verify(out)
    assert shards(out)[0]["path"].endswith(".big")
    assert textprep.open_dataset(out)[0].tolist() == first_row


class Bytes(Tokenizer):
    kind, reference_name, defining_files = "bytes", "numpy", ("bytes.txt",)
    vocab_size = 257
    special_tokens: ClassVar = {"<end>": 256}
    roles: ClassVar = {"eos": 256}

    @classmethod
    def from_folder(cls, folder):
        return cls({"bytes.txt": storage.read(f"{folder}/bytes.txt")})

    def token_id(self, token):
        return self.special_tokens.get(token)

    def token_bytes(self, token_id):
        return bytes([token_id]) if token_id < 256 else b"<end>"

    def reference(self, parse_special):
        return Ragged.of_bytes


def test_a_tokenizer(monkeypatch, tmp_path, out):
    monkeypatch.setitem(loading.KINDS, "bytes", f"{__name__}:Bytes")
    folder = write(tmp_path / "bytes/bytes.txt", b"1").parent
    build(write(tmp_path / "a.jsonl", ["hé"]), out, tokenizer=folder)
    textprep.verify(out)
    assert documents(out) == [[*"hé".encode(), 256]]


class EvenOfTrain(Filter, frozen=True, kw_only=True):
    def drops(self, documents):
        return (documents.records % 2 == 0) & (documents.block.split == "train")


class Odd(Step):
    """It takes no measure, and its filter looks at the block alone."""

    class settings_type(Section):
        odd: bool

    measures, identity, recorded = False, "odd", {"odd": True}

    def filters(self):
        return [EvenOfTrain(reason="even", step=self.slot)]


def test_a_filters_verdict_is_remembered_for_one_split_only(monkeypatch, corpus, out):
    monkeypatch.setitem(STEPS, "odd", f"{__name__}:Odd")
    for split, records in (("train", {1}), ("test", {0, 1})):
        build(corpus, out, steps=[{"odd": True}], split=split)
        assert {piece["record"] % 2 for piece in pieces(out, split)} == records


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("format", shard_formats.FORMATS),
        ("input_format", input_formats.FORMATS),
        ("clean", cleaning.CLEANERS),
    ],
)
def test_the_help_names_all_that_is_built_in(setting, names):
    assert all(name in BuildJob.model_fields[setting].description for name in names)
