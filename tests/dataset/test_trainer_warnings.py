"""A build warns of what its format's trainers cannot read, and of nothing else."""

import pytest
from msgspec.structs import replace
from support import EOS, build, small_tokenizer, tokenizer_named, write

from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import File, Layout, Manifest, Shard, Split, TokenizerRecord
from textprep.dataset.trainers import trainer_warnings
from textprep.errors import DataError

LLMC = Layout("llmc", "uint16", None, EOS, None, None)


def warnings_of(layout=LLMC, vocab_size=50257, **splits):
    """Of a dataset that is too large to build here. Each split is its shards' token counts."""

    def shard(tokens):
        size = 1024 + tokens * (2 if layout.dtype == "uint16" else 4)
        return Shard("train/a.bin", "", size, 1, tokens, 1, File("index/a.parquet", "", 1))

    manifest = Manifest(
        layout=layout,
        settings={},
        tokenizer=TokenizerRecord(None, "huggingface", "0", vocab_size, []),
        ledger=Ledger(),
        splits={name: Split.of(list(map(shard, counts))) for name, counts in splits.items()},
        inputs=[],
    )
    return trainer_warnings(manifest, tokenizer_named("gpt2"), keep_versions=1)


@pytest.mark.parametrize(
    ("fine", "wrong", "message"),
    [
        ({"train": [2**30 - 512, 5000]}, {"train": [2**30 - 511, 5000]}, "past 2 GiB"),
        (
            {"train": [2**30], "layout": replace(LLMC, dtype="uint32"), "vocab_size": 128256},
            {"train": [2**30], "layout": replace(LLMC, dtype="uint32"), "vocab_size": 100277},
            "--tokenizer of at most 65,536",
        ),
    ],
)
def test_each_llmc_limit_at_its_edge(fine, wrong, message):
    assert warnings_of(**fine) == []
    [warning] = warnings_of(**wrong)
    assert message in warning


@pytest.mark.parametrize(
    ("format", "settings", "message"),
    [
        ("llmc", {"keep_versions": 2}, "Use keep_versions=1"),
        ("llmc", {"pack": "pad", "seq_len": 64, "pad_id": 70_000}, "pad_id below 65,536"),
        ("nanotron", {"keep_versions": 2}, "Use keep_versions=1"),
        ("nanotron", {"eos": False}, "own end token, id 50256"),
        ("nanotron", {"tokenizer": "FacebookAI/roberta-base", "eos_token": "<s>"}, "own end token"),
        ("bin", {"pack": "pad", "seq_len": 64, "pad_id": 70_000}, "read this vocabulary as uint16"),
    ],
)
def test_a_build_warns_and_strict_commits_nothing(corpus, out, format, settings, message):
    with pytest.raises(DataError, match=message):
        build(corpus, out, format=format, strict=True, **settings)
    assert not (out / "manifest.json").exists()
    [warning] = build(corpus, out, format=format, **settings).warnings
    assert message in warning
    assert build(corpus, out, format=format, strict=True).warnings == []


def test_a_tiktoken_vocabulary_suits_only_some_trainers(corpus, tmp_path, out):
    ranks = tokenizer_named("cl100k_base").files["tokenizer.tiktoken"]
    tokenizer = write(tmp_path / "cl100k_base.tiktoken", ranks)
    for format in ("bin", "megatron"):
        assert build(corpus, out, format=format, tokenizer=tokenizer).warnings == []
    for format, message in [("llmc", "only uint16"), ("nanotron", "cannot load this tiktoken")]:
        [warning] = build(corpus, out, format=format, tokenizer=tokenizer).warnings
        assert message in warning


def test_nanotron_can_load_a_tokenizer_that_was_trained_here(corpus, tmp_path, out):
    transformers = pytest.importorskip("transformers")
    tokenizer = small_tokenizer(tmp_path / "small")
    assert build(corpus, out, format="nanotron", tokenizer=tokenizer).warnings == []
    assert len(transformers.AutoTokenizer.from_pretrained(out / "tokenizer")) == 300
