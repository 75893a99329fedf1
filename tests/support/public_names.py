"""Prints all that users' programs may rely on, one fact a line."""

import inspect

import msgspec
import typer

import textprep
import textprep.evaluation
import textprep.ray
from textprep.cli.main import app
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, CurateJob, SourceSettings, TrainBpeJob, TrainWordsJob
from textprep.dataset.manifest import Layout
from textprep.evaluation.samples import Document as SampleDocument
from textprep.jobs.compare_tokenizers import Comparison
from textprep.jobs.summary import BuildSummary, CurateSummary, SamplesSummary, TrainSummary
from textprep.loader import dataset, sampler
from textprep.loader import dataset as documents
from textprep.tokenizers.word_tokenizer import Windows

# What the exported functions return, under the names that the manual gives them.
RETURNED = {
    "dataset": dataset.Dataset,
    "dataset.with_boundaries()": dataset.RowsWithBoundaries,
    "dataset.windows()": dataset.Windows,
    "dataset.documents": documents.Documents,
    "sampler": sampler.Sampler,
    "word windows": Windows,
}
RECORDS = {
    "build summary": BuildSummary,
    "train summary": TrainSummary,
    "samples summary": SamplesSummary,
    "curate summary": CurateSummary,
    "comparison": Comparison,
    "layout": Layout,
    "piece": dataset.Piece,
    "document": documents.Document,
    "sample document": SampleDocument,
}
JOBS = {
    "build": BuildJob,
    "source": SourceSettings,
    "curate": CurateJob,
    "train-bpe": TrainBpeJob,
    "train-words": TrainWordsJob,
    "eval-samples": EvalSamplesJob,
}
PROTOCOLS = ("__len__", "__getitem__", "__iter__")


def of_function(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls") and parameter.kind != parameter.VAR_KEYWORD:
            place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else place
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name} {place} {parameter.name}{default}"


def of_class(name, kind):
    ours = (base for base in kind.__mro__ if base.__module__.startswith("textprep"))
    for member in {member for base in ours for member in vars(base)}:
        if not member.startswith("_") or member in PROTOCOLS:
            value, label = getattr(kind, member), f"{name}.{member}"
            yield from (
                of_function(label, value)
                if callable(value) and inspect.isroutine(value)
                else [label]
            )


def of_record(name, kind):
    for field in getattr(kind, "fields", ()):
        yield f"{name}.{field.name}"
        yield from of_record(f"{name}.{field.name}", field.type)
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None)):
        yield from of_record(name, inner) if inner else ()
    if inner := getattr(kind, "value_type", None):
        yield from of_record(name, inner)


def facts():
    for module in (textprep, textprep.evaluation, textprep.ray):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            yield from [label] if value is textprep.TextprepError else of_function(label, value)
            yield from of_class(label, value) if inspect.isclass(value) else ()
    for name, kind in RETURNED.items():
        yield from of_class(name, kind)
    for name, kind in RECORDS.items():
        yield from of_record(name, msgspec.inspect.type_info(kind))
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for name, job in JOBS.items():
        for key, field in job.model_fields.items():
            if not field.description and key != "sources":
                continue
            setting = f"{name} setting {key}"
            yield setting + ("" if field.is_required() else f"={field.default!r}")
            if str(field.annotation).startswith("typing.Literal"):
                yield from (f"{setting} may be {choice}" for choice in field.annotation.__args__)


if __name__ == "__main__":
    print(*sorted(set(facts())), sep="\n")
