"""Phases keep a source's documents apart, and cannot see that two sources have the same ones."""

from collections.abc import Sequence
from itertools import combinations

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.engine.cache import Cache
from textprep.errors import UsageError
from textprep.readers.units import InputFile
from textprep.selection.blocks import BlockDocuments, CorpusBlock


def refuse_shared_records(
    cache: Cache,
    sources: list[tuple[dict[str, list[InputFile]], Sequence[CorpusBlock]]],
    job: BuildJob,
) -> None:
    """It looks at the start of the first file that two share, since their steps may divide it."""
    names = [{file.path: file.name for file in files.get("train", ())} for files, _ in sources]
    for pair in combinations(range(len(sources)), 2):
        if path := next((path for path in names[pair[0]] if path in names[pair[1]]), None):
            first, second = (_kept_records(cache, sources[n][1], names[n][path]) for n in pair)
            if shared := first & second:
                both = " and ".join(repr(job.sources[number].name) for number in pair)
                raise UsageError(
                    f"The sources {both} both keep {storage.shown(path)}, record {min(shared)}, so "
                    "one phase would repeat another. Make them one source, and choose its "
                    "documents by a phase's where."
                )


def _kept_records(cache: Cache, blocks: Sequence[CorpusBlock], file: str) -> set[int]:
    if not (block := next((block for block in blocks if file in block.origin.files), None)):
        return set()
    documents = BlockDocuments(cache, block)
    is_there = documents.column("file") == block.origin.files.index(file)
    return set(documents.records[is_there & documents.is_kept].tolist())
