"""Without `--dedup`, an append refuses a new file that mostly repeats the dataset.

Such a file is an old one in a new form: compressed, renamed and grown, or compacted with others.
"""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from textprep.engine.cache.folder import Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, some_of
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.dedup import originals_of
from textprep.selection.extent import OldDataset

ALONE = ""  # stands for the files of one document each, which are judged together


def refuse_repeats(
    space: Workspace, blocks: Sequence[CorpusBlock], old: OldDataset, is_mix: bool
) -> None:
    """`blocks` have the measure of `with_copies_measured`."""
    stage = Stage("Looking for repeats", count_origins)
    sizes = [block.block.table.bytes for block in blocks]
    origins = Counter[tuple[str, str]]()
    for _, counted in space.executor.stream(stage, space.cache, blocks, sizes):
        origins.update({(file, original): count for file, original, count in counted})
    documents, gone = Counter[str](), set(old.gone_files)
    for (file, _), count in origins.items():
        documents[file] += count

    totals, repeats, examples = Counter[str](), Counter[str](), dict[str, str]()
    for (file, original), count in sorted(origins.items()):
        if old.last_records.get(file):  # it was judged by its first part
            continue
        # Many a folder has a licence or a stub in common with an older one.
        judged = file if documents[file] > 1 or original in gone else ALONE
        totals[judged] += count
        # Two sources of a mix may overlap on purpose.
        is_other_source = is_mix and original.partition("/")[0] != file.partition("/")[0]
        if original not in documents and not is_other_source:
            repeats[judged] += count
            examples.setdefault(judged, f"{file} repeats {original}")
    if refused := [judged for judged in repeats if 2 * repeats[judged] > totals[judged]]:
        repeated = sum(repeats[judged] for judged in refused)
        total = sum(totals[judged] for judged in refused)
        raise DataError(
            f"New input mostly repeats the dataset, which already has {repeated:,} of those "
            f"{total:,} documents: {some_of([examples[judged] for judged in refused])}. Nothing "
            "was appended. Add --dedup from now on, to append only the documents that are new, "
            "or take such files out of the input."
        )


def count_origins(cache: Cache, block: CorpusBlock) -> list[tuple[str, str, int]]:
    """How many documents of each file had their text first in each file, which may be the same."""
    documents = BlockDocuments(cache, block)
    originals, _ = originals_of(documents)
    pairs = pa.table({"file": documents.column("file"), "original": originals.indices})
    counts = pairs.filter(documents.is_kept).group_by(["file", "original"], use_threads=False)
    names = originals.dictionary.to_pylist()
    return [
        (names[row["file"]], names[row["original"]], row["count_all"])
        for row in counts.aggregate([([], "count_all")]).to_pylist()
    ]
