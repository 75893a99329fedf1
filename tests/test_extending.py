"""A format, a source, a tokenizer or a filter is its own code, and one line that names it."""

import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from support import build, documents, jsonl, pieces, reference, shards, write

import textprep
from textprep import cleaning, storage
from textprep.arrays import Ragged
from textprep.config.jobs import BuildJob
from textprep.dataset import formats as shard_formats
from textprep.pipeline import arranging
from textprep.readers import formats as input_formats
from textprep.readers import providers
from textprep.selection.filters import Filter
from textprep.tokenizers import loading
from textprep.tokenizers.base import Tokenizer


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


def test_a_source(add_module, monkeypatch, out):
    def find(settings, keep):
        if settings.inputs[0].startswith("count://"):
            rows = jsonl(map(str, range(int(settings.inputs[0].removeprefix("count://")))))
            return providers.DataFiles({"": [("numbers.jsonl", keep(rows))]}, {})
        return None

    add_module(providers, "count", find=find)
    monkeypatch.setattr(providers, "PROVIDERS", ["count", *providers.PROVIDERS])
    build("count://3", out, eos=False)
    assert documents(out) == list(map(reference(), "012"))


def test_a_shard_format(add_module, corpus, out):
    class BigEndian(shard_formats.ShardFormat):
        suffixes = (".big",)

        def encode(self, rows, layout):
            return {".big": [rows.ids.byteswap().tobytes()]}

        def ids(self, data, layout):
            return np.frombuffer(data, layout.dtype).byteswap()

    add_module(shard_formats, "big", FORMAT=BigEndian())
    shard_formats.FORMATS.append("big")
    try:
        build(corpus, out)
        first_row = textprep.open_dataset(out)[0].tolist()
        for seq_len in (64, 1024):  # the second build must know the first one's files
            build(corpus, out, format="big", seq_len=seq_len)
            textprep.verify(out)
        assert shards(out)[0]["path"].endswith(".big")
        assert textprep.open_dataset(out)[0].tolist() == first_row
    finally:
        shard_formats.FORMATS.remove("big")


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


class EvenRecord(Filter, frozen=True):
    reason: ClassVar[str] = "even"

    def drops(self, documents):
        return documents.records % 2 == 0


def test_a_filter(monkeypatch, corpus, out):
    build(corpus, out, shuffle=True)
    monkeypatch.setattr(arranging, "filters_of", lambda *_: [EvenRecord()])
    summary = build(corpus, out, shuffle=True, allow_shrink=True)
    assert (summary.units_tokenized, summary.ledger.documents.dropped) == (0, {"even": 100})
    assert {piece["record"] % 2 for piece in pieces(out)} == {1}
    textprep.verify(out)


class EvenRecordOfTrain(EvenRecord, frozen=True):
    def drops(self, documents):
        return super().drops(documents) & (documents.block.split == "train")


def test_a_filters_verdict_is_remembered_for_one_split_only(monkeypatch, corpus, out):
    monkeypatch.setattr(arranging, "filters_of", lambda *_: [EvenRecordOfTrain()])
    for split, written in (("train", 100), ("test", 200)):
        assert build(corpus, out, split=split).ledger.documents.written == written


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
