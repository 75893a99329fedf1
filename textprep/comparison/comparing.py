"""`textprep compare-tokenizers`, from top to bottom: load, sample, and count."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from operator import add

from msgspec import Struct

from textprep import storage
from textprep.comparison.figures import Counts, Figures, IdCounter, batches_of
from textprep.comparison.sample import Sample, Sampler
from textprep.config.comparison import CompareJob
from textprep.config.sections import Tokenizing
from textprep.engine.progress import Progress
from textprep.errors import TextprepError, errors_prefixed
from textprep.pipeline.building.inputs import curations_of, list_mix
from textprep.pipeline.plan import list_corpus
from textprep.readers.listing import Listing
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.encoder import Encoder
from textprep.tokenizers.loading import is_name, load_tokenizer
from textprep.tokenizers.recognition import is_rank_file

HEAD_BYTES = 4096
TOKENIZER_FLAG = re.compile(r"--tokenizer(?![\w-])")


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


def compare(names: Sequence[str], job: CompareJob, progress: Progress) -> Comparison:
    listing = list_mix(job) if job.sources else list_corpus(job)
    warnings = listing.warnings + job.left_out_warnings("compare-tokenizers")
    tokenizers = {name: _load(name, job.tokenizer_pattern) for name in names}
    for name, tokenizer in tokenizers.items():
        warnings += [f"{name}: {warning}" for warning in tokenizer.warnings]
    if job.tokenizer_pattern and not any(map(_names_a_rank_file, names)):
        warnings.append("--tokenizer-pattern is for rank files, and none of these is one.")

    samples = _samples_of(job, listing, progress)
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
            encoder = Encoder(tokenizer, job.section(Tokenizing))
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
    entry = None if is_name(name) else storage.status(storage.absolute(name))
    if entry is None or entry.kind != "file":
        return False
    return is_rank_file(storage.read(entry.path, 0, min(entry.size, HEAD_BYTES)))


def _samples_of(job: CompareJob, listing: Listing, progress: Progress) -> dict[str, Sample]:
    samples = {}
    for source, curation in curations_of(job, listing).items():
        sampler = Sampler(job.of_file_set(source), curation, progress)
        with errors_prefixed(f"In the source {source!r}") if job.sources else nullcontext():
            samples[source] = sampler.draw_from(listing.splits[source])
    return samples


def _count(encoder: Encoder, sample: Sample, progress: Progress) -> Counts:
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
