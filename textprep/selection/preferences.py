"""What is judged and counted of preference records, by the further columns of their blocks.

A record's *comparison* is a hash of its prompt and its answers, whichever is preferred. Its
*verdict* says which that is. Two records contradict each other if only the verdict differs.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.arrays import Array
from textprep.dataset.manifest import PreferenceCounts
from textprep.engine.cache import Cache, Size, Stored
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, map_buckets, scatter
from textprep.engine.gathering import Chosen
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.copies import BUCKET_DOCUMENTS, read_bucket
from textprep.selection.filters import ENCODING, Filter
from textprep.selection.old_documents import (
    HashFetcher,
    OldHashes,
    Search,
    fetch_hashes,
)
from textprep.sequences import SpilledList

COMPARISON, VERDICT = "comparison", "verdict"
LONGER = "longer"  # 1 where the chosen side is, and -1 where the rejected one is
FLAW, FLAWS = "flaw", (None, "empty_side", "equal_sides")  # the column has a number in this list
COMPARISONS = "comparisons"  # the name under which a dataset keeps those two, for an append
TITLE = "Comparing preferences"


class Flawed(Filter, frozen=True, kw_only=True):
    step: str = ENCODING

    def drops(self, documents: BlockDocuments) -> Array:
        is_flawed: Array = documents.column(FLAW) == FLAWS.index(self.reason)
        return is_flawed


FLAW_FILTERS = [Flawed(reason=reason) for reason in FLAWS if reason]


def count_preferences(
    ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
) -> PreferenceCounts:
    """`blocks` are `compared_by` the two columns. Only `contradicting` counts old records too."""
    fetcher = HashFetcher(ctx.output, ctx.cache, Search(), None)
    earlier = ctx.map(Stage("Reading hashes", fetch_hashes, fetcher, old.files, lambda f: f.bytes))
    both = SpilledList(CorpusBlock, chain(earlier, blocks))
    edges = even_edges(sum(block.size.documents for block in both) // BUCKET_DOCUMENTS + 1)
    buckets = exchange(
        ctx, TITLE, scatter_verdicts, ctx.cache, both, lambda b: Size(b.size.documents), edges
    )
    return sum(map_buckets(ctx, TITLE, count_bucket, ctx.cache, buckets), PreferenceCounts())


def scatter_verdicts(cache: Cache, task: Scatter[CorpusBlock]) -> Stored:
    def verdicts_of(block: CorpusBlock) -> Chosen:
        documents = BlockDocuments(cache, block)
        table = pa.table(documents.hashes, ["key", VERDICT])
        for name, kind in (LONGER, pa.int8()), ("label", pa.bool_()), ("margin", pa.float64()):
            is_new = name in documents.table.column_names
            column = documents.table[name] if is_new else pa.nulls(len(table), kind)
            table = table.append_column(name, column)
        return Chosen(table.filter(documents.is_kept))

    return scatter(cache, map(verdicts_of, task.inputs), task.edges)


def count_bucket(cache: Cache, bucket: Bucket) -> PreferenceCounts:
    rows = read_bucket(cache, bucket)
    keys, verdicts = rows["key"].to_numpy(), rows[VERDICT].to_numpy()
    disputed = np.intersect1d(keys[verdicts == 0], keys[verdicts == 1])

    def count(name: str, value: object) -> int:
        return int(pc.sum(pc.equal(rows[name], value), min_count=0).as_py())

    return PreferenceCounts(
        chosen_longer=count(LONGER, 1),
        rejected_longer=count(LONGER, -1),
        equally_long=count(LONGER, 0),
        with_margin=len(rows) - rows["margin"].null_count,
        good=count("label", True),
        bad=count("label", False),
        contradicting=int(np.isin(keys, disputed).sum()),
    )
