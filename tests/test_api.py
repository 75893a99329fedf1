import ast
import inspect
import json
import re
import subprocess
import sys
import typing
from pathlib import Path

import msgspec
import pytest
from support import ROOT, build, cli, shards, write

import textprep
from textprep import TextprepError
from textprep.config import keywords
from textprep.config.evaluation import EvalSamplesJob, SampleSettings
from textprep.config.jobs import BuildJob, CompareJob, SourceSettings, TrainBpeJob, TrainWordsJob
from textprep.config.python_wording import with_keywords
from textprep.config.sections import BpeTraining
from textprep.evaluation import GenerationDataset

# A model, its keywords, and the names that the function takes in another way.
PAIRS = [
    (BuildJob, keywords.BuildKeywords, {"inputs", "output", "preset", "mode"}),
    (SourceSettings, keywords.SourceKeywords, set()),
    (TrainBpeJob, keywords.TrainBpeKeywords, {"inputs", "output"}),
    (TrainWordsJob, keywords.TrainWordsKeywords, {"inputs", "output"}),
    (EvalSamplesJob, keywords.EvalSamplesKeywords, {"inputs", "output", "kind"}),
    (SampleSettings, keywords.SamplingKeywords, {"tokenizer", "kind"}),
    (BpeTraining, keywords.BpeKeywords, {"vocab_size"}),
    (CompareJob, keywords.CompareKeywords, set(CompareJob.without_flags) - {"max_rejected"}),
]
# One function in place of a list of them, thresholds as a list of flags, and a dataset object.
ALSO_OFFERED = {
    "apply": {"Callable"},
    "thresholds": {"tuple"},
    "inputs": {"Any"},
    "where": {"NoneType"},
}


def kinds_in(annotation):
    """What a type allows: classes, and the values of a Literal. Any sequence counts as a tuple."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return set(arguments)
    if origin in (typing.Annotated, typing.Required):
        return kinds_in(arguments[0])
    if origin is None:
        return {annotation}
    if origin.__name__ in ("Union", "UnionType"):
        return set().union(*map(kinds_in, arguments))
    return {{"Sequence": tuple, "Mapping": dict}.get(origin.__name__, origin)}


@pytest.mark.parametrize(("model", "typed", "apart"), PAIRS, ids=[p[0].__name__ for p in PAIRS])
def test_the_keywords_are_the_models_settings(model, typed, apart):
    fields = model.model_fields.keys() - {"dataset_object", "left_out"}
    assert typed.__annotations__.keys() ^ fields == apart
    for name in fields - apart - {"decontaminate"}:  # it takes classes that are slow to import
        validated = kinds_in(model.model_fields[name].annotation)
        offered = kinds_in(typed.__annotations__[name])
        # Beside the validated type, users may write a path or a text, or an id for a token.
        others = {"str", "PathLike", "int"} | ALSO_OFFERED.get(name, set())
        assert validated <= offered, name
        assert {kind.__name__ for kind in offered - validated} <= others, name


def test_mypy_sees_the_keywords(tmp_path):
    program = """
import textprep
summary = textprep.build("in", "out", pack="pad", shard_size="1GB", sources=[{"name": "a"}])
textprep.build("in", "out", seq_length=8)
textprep.build("in", "out", pack="bestfit")
textprep.train_bpe("in", "out", min_frequency="2")
summary.shards_writen
"""
    command = [sys.executable, "-m", "mypy", write(tmp_path / "user.py", program.encode())]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"user\.py:(\d+): error: .*\[([\w-]+)\]", said)
    assert errors == [
        ("4", "call-arg"),
        ("5", "arg-type"),
        ("6", "arg-type"),
        ("7", "attr-defined"),
    ]


def test_help_shows_each_keyword_with_its_default():
    parameters = inspect.signature(textprep.build).parameters
    assert (parameters["seq_len"].default, parameters["seq_len"].annotation) == (1024, int)
    assert inspect.signature(textprep.eval_samples).parameters["special_tokens"].default == "parse"


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Use --pack best-fit or --pack pad.", "Use pack='best-fit' or pack='pad'."),
        ("--pack cannot be 'x'", "pack cannot be 'x'"),
        ("--eos cannot be 'maybe'", "eos cannot be 'maybe'"),
        ("see --csv-separator, --no-csv-quotes.", "see csv_separator, csv_quotes=False."),
        ("--shard-size 3,000 could (--format llmc).", "shard_size=3_000 could (format='llmc')."),
        ("Without --shuffle, it's --seed 3, too", "Without shuffle=True, it's seed=3, too"),
        ("in/--seed, a --seed.txt: after 'run --seed 3'", None),
        ("Run `textprep gc --cache-dir x`, or --unknown-flag", None),
    ],
)
def test_flags_become_keywords_and_the_users_text_stays(message, reworded):
    assert with_keywords(message) == (reworded or message)


def test_every_flag_in_a_message_has_a_keyword():
    commands_only = {"cli", "inspection", "text_sample.py", "export.py", "retention.py"}
    commands_only |= {"python_wording.py"}
    paths = ROOT.glob("textprep/**/*.py")
    paths = [p for p in paths if commands_only.isdisjoint(p.relative_to(ROOT).parts)]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    flags = {flag for text in strings for flag in re.findall(r"--[a-z][a-z-]*\b(?!-)", str(text))}
    assert len(flags) > 40
    assert [flag for flag in flags if with_keywords(flag) == flag] == []


def test_errors_and_warnings_name_keywords_in_python_and_flags_in_a_command(corpus, out, tmp_path):
    def raised(function, *arguments, **settings):
        with pytest.raises(TextprepError) as caught:
            function(*arguments, **settings)
        return str(caught.value)

    assert raised(build, corpus, out, seq_len=0).startswith("seq_len cannot be 0")
    assert raised(build, corpus, out, xyz=1).endswith("help() lists the settings.")
    assert raised(build, corpus, out, text_field="body").endswith(
        "Name the text with text_field. To go on without it: on_error='skip'."
    )
    assert raised(textprep.BPETokenizer, pattern="(").startswith("pattern '(' is not valid")
    assert raised(GenerationDataset, corpus, "gpt2", max_seq_length=9).startswith(
        "max_seq_length=9"
    )
    preset = {"files": corpus, "cache_dir": tmp_path / "cache", "max_length": -1}
    assert raised(textprep.load_preset, "wikitext2", **preset).startswith("max_length cannot be -1")

    assert build(corpus, tmp_path / "slow", engine="reference").engine_note == "engine='reference'"
    sources = [{"name": name, "inputs": corpus, "epochs": 1} for name in "ab"]
    [warning] = build(None, out, sources=sources).warnings
    assert warning.startswith("Without shuffle=True,")
    assert "keep_versions" in raised(textprep.open_dataset, out, version=1)
    Path(out, shards(out)[0]["path"]).write_bytes(b"")
    assert raised(textprep.verify, out).endswith("recheck=True.")
    assert raised(textprep.open_dataset(out).__getitem__, 0).endswith("recheck=True.")
    assert cli("inspect", out, "--row", 0).stderr.endswith("--recheck.\n")


def test_versions_are_pinned_listed_and_freed(tmp_path, out):
    def build_of(text):
        return build(write(tmp_path / "a.jsonl", [text]), out).version

    first, second, third = build_of("a"), build_of("b"), build_of("c")
    assert textprep.pin(out, "run", version=2) == first
    assert textprep.gc(out, keep_current=True).versions == [second]
    assert [(v.version, v.pins) for v in textprep.versions(out)] == [(third, []), (first, ["run"])]
    textprep.unpin(out, "run")
    assert textprep.gc(out).versions == [first]
    with pytest.raises(TextprepError, match="has no pin 'run'"):
        textprep.unpin(out, "run")


def test_a_comparison_of_tokenizers_is_the_commands(corpus, command):
    found = textprep.compare_tokenizers("gpt2", on=corpus, sample_size="20kB")
    printed = command("compare-tokenizers", "gpt2", "--on", corpus, "--sample-size=20kB", "--json")
    assert msgspec.to_builtins(found) == json.loads(printed)
    with pytest.raises(TextprepError, match="Did you mean 'sample_size'"):
        textprep.compare_tokenizers(["gpt2"], on=corpus, sample=1)
