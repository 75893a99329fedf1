"""`textprep compare-tokenizers`: load, sample, and count. It runs here, and writes nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from msgspec import Struct

from textprep import storage
from textprep.arrays import Array
from textprep.config.jobs import CompareJob
from textprep.config.sections import TokenizerSettings
from textprep.engine.progress import Progress
from textprep.errors import TextprepError, errors_prefixed, in_source
from textprep.jobs.text_sample import Sample, TextSampler
from textprep.passes.sources import Corpus
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import GuardedEngine, SpotCheck
from textprep.tokenizers.loading import is_published_name, load_tokenizer
from textprep.tokenizers.recognition import is_rank_file

HEAD_BYTES = 4096
BATCH_BYTES = 1 << 20
TOKENIZER_FLAG = re.compile(r"--tokenizer(?![\w-])")


class Figures(Struct):
    """The ratios are None if the tokenizer gave no token."""

    tokenizer: str
    bytes_per_token: float | None
    tokens: int
    unknown_tokens: int
    unknown_share: float | None
    ids_used: int
    vocab_size: int
    refused_texts: int  # which it cannot encode. They are in none of its other figures


class SourceFigures(Struct):
    name: str
    input_bytes: int  # of its files, as they are stored
    sample_bytes: int
    sample_documents: int
    is_whole: bool  # whether the sample is all of its text
    tokenizers: list[Figures]


class Comparison(Struct):
    sources: list[SourceFigures]  # those of a mix, or else the input's splits
    total: SourceFigures  # of their samples together
    warnings: list[str]


@dataclass
class Counts:
    by_id: Array
    text_bytes: int = 0
    refused_texts: int = 0
    first_refusal: str = ""

    def __add__(self, other: Self) -> "Counts":
        return Counts(
            self.by_id + other.by_id,
            self.text_bytes + other.text_bytes,
            self.refused_texts + other.refused_texts,
        )

    def figures(self, name: str, unknown_id: int | None) -> Figures:
        tokens = int(self.by_id.sum())
        unknown = 0 if unknown_id is None else int(self.by_id[unknown_id])
        return Figures(
            tokenizer=name,
            bytes_per_token=self.text_bytes / tokens if tokens else None,
            tokens=tokens,
            unknown_tokens=unknown,
            unknown_share=unknown / tokens if tokens else None,
            ids_used=int(np.count_nonzero(self.by_id)),
            vocab_size=len(self.by_id),
            refused_texts=self.refused_texts,
        )


def compare(names: Sequence[str], job: CompareJob, progress: Progress) -> Comparison:
    corpus = Corpus(job, drops_at_once=True)
    listing = corpus.listing
    ignored = tuple(step.key for step in corpus.steps if step.is_shared)
    job = job.model_copy(update={"left_out": job.left_out + ignored})
    warnings = listing.warnings + job.left_out_warnings("compare-tokenizers")
    tokenizers = {name: _load(name, job.tokenizer_pattern) for name in names}
    for name, tokenizer in tokenizers.items():
        warnings += [f"{name}: {warning}" for warning in tokenizer.warnings]
    if job.tokenizer_pattern and not any(map(_names_a_rank_file, names)):
        warnings.append("--tokenizer-pattern is for rank files, and none of these is one.")

    samples = _draw_samples(corpus, progress)
    for source, sample in samples.items():
        place = f"In the source {source!r}: " if job.sources else ""
        warnings += [place + warning for warning in sample.warnings]

    sizes = {source: sum(map(len, sample.texts)) for source, sample in samples.items()}
    sources = [
        SourceFigures(
            name=source,
            input_bytes=sum(file.size for file in listing.splits[source]),
            sample_bytes=sizes[source],
            sample_documents=sample.documents,
            is_whole=sample.is_whole,
            tokenizers=[],
        )
        for source, sample in samples.items()
    ]
    total = _together(sources)
    progress.start("Tokenizing", total.sample_bytes * len(tokenizers))
    for name, tokenizer in tokenizers.items():
        with errors_prefixed(name):
            encoder = GuardedEngine(tokenizer, job.section(TokenizerSettings))
            by_source = [_count(encoder, sample, progress) for sample in samples.values()]
        summed = reduce(add, by_source)
        for figures, counts in zip([*sources, total], [*by_source, summed], strict=True):
            figures.tokenizers.append(counts.figures(name, tokenizer.unknown_id))
        if cause := next(filter(None, (counts.first_refusal for counts in by_source)), None):
            texts = sum(len(sample.texts) for sample in samples.values())
            warnings.append(
                f"{name} cannot encode {summed.refused_texts:,} of the sample's {texts:,} texts, "
                f"so its figures are of the others alone. In the first, {cause}."
            )
    return Comparison(sources, total, warnings)


def _load(name: str, pattern: str | None) -> Tokenizer:
    try:
        return load_tokenizer(name, pattern if pattern and _names_a_rank_file(name) else None)
    except TextprepError as error:
        # The messages are written for a build, and this command has no such flag.
        message = str(error).replace("Check --tokenizer.", "Check the path.")
        error.args = (TOKENIZER_FLAG.sub("compare-tokenizers", message),)
        raise


def _names_a_rank_file(name: str) -> bool:
    entry = None if is_published_name(name) else storage.status(storage.absolute(name))
    if entry is None or entry.kind != "file":
        return False
    return is_rank_file(storage.read(entry.path, 0, min(entry.size, HEAD_BYTES)))


def _draw_samples(corpus: Corpus[CompareJob], progress: Progress) -> dict[str, Sample]:
    samples = {}
    for source in corpus.sources:
        for split, files in source.files.items():
            with in_source(source.name):
                samples[source.name or split] = TextSampler(source, progress).draw_from(files)
    return samples


def _count(encoder: GuardedEngine, sample: Sample, progress: Progress) -> Counts:
    counter = IdCounter(encoder)
    for batch in batches_of(sample.texts):
        counter.add(batch)
        progress.advance(sum(map(len, batch)))
    return counter.counts


def _together(sources: list[SourceFigures]) -> SourceFigures:
    return SourceFigures(
        name="all",
        input_bytes=sum(source.input_bytes for source in sources),
        sample_bytes=sum(source.sample_bytes for source in sources),
        sample_documents=sum(source.sample_documents for source in sources),
        is_whole=all(source.is_whole for source in sources),
        tokenizers=[],
    )


def batches_of(texts: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text)
        if size >= BATCH_BYTES or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


class IdCounter:
    def __init__(self, encoder: GuardedEngine) -> None:
        self.encoder, self.check = encoder, SpotCheck(encoder, seed="compare")
        self.counts = Counts(np.zeros(encoder.tokenizer.vocab_size, np.int64))

    def add(self, texts: list[bytes]) -> None:
        try:
            encoded = self.encoder.encode(texts)
        except CannotEncode as refusal:
            if len(texts) > 1:  # a refusal need not name all that are refused
                for text in texts:
                    self.add([text])
                return
            self.counts.refused_texts += 1
            self.counts.first_refusal = self.counts.first_refusal or refusal.cause
            return
        if self.check.find_mismatch(texts, encoded) is not None:
            raise TextprepError(
                f"{self.encoder.name} and {self.encoder.tokenizer.reference_name} give different "
                "ids. Run again with --engine reference."
            )
        np.add.at(self.counts.by_id, encoded.ids.values, 1)
        self.counts.text_bytes += sum(map(len, texts))
