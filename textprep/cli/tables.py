"""Summaries, manifests and comparisons as short tables. Most are rows of a label and a value."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from textprep.config.quantities import counted, format_size
from textprep.dataset.breakdown import Breakdown
from textprep.dataset.ledger import Ledger, by_rule_set
from textprep.dataset.manifest import (
    BenchmarkRecord,
    Manifest,
    PreferenceCounts,
    SourceRecord,
    TokenizerManifest,
)
from textprep.dataset.versions import id_of
from textprep.errors import some_of
from textprep.jobs.summary import (
    BenchmarkSummary,
    BuildSummary,
    CurateSummary,
    DatasetSummary,
    MixSummary,
    SamplesSummary,
    ShardedSummary,
    Summary,
    TrainSummary,
)

if TYPE_CHECKING:
    from textprep.inspection.diff import Diff
    from textprep.jobs.compare_tokenizers import Comparison, Figures, SourceFigures

MOST_LANGUAGES = 8
MOST_VALUES, MOST_VALUE_CHARACTERS = 20, 30  # of a balance, or of `within`
COMPARISON_WIDTH = 80
COMPARISON_HEADINGS = ("Tokenizer", "Bytes/token", "Tokens", "Unknown", "Vocabulary used")

Row = tuple[str, str]


# A job's summary


def summary_rows(
    summary: BuildSummary | CurateSummary | TrainSummary | SamplesSummary,
) -> list[Row]:
    if isinstance(summary, BuildSummary):
        rows = _build_rows(summary)
    elif isinstance(summary, CurateSummary):
        rows = _curate_rows(summary)
    elif isinstance(summary, TrainSummary):
        rows = _train_rows(summary)
    else:
        rows = _samples_rows(summary)
    return [*_input_rows(summary), *rows, *_output_rows(summary)]


def _input_rows(summary: Summary) -> Iterator[Row]:
    yield "Input", f"{counted(summary.input_files, 'file')}, {format_size(summary.input_bytes)}"
    changes = summary.changes
    if changes.changed or changes.removed or changes.unchanged:
        lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed}
        yield from ((f"  {label}", some_of(names)) for label, names in lists.items() if names)
        yield "  unchanged", counted(changes.unchanged, "file")
    for reason in Counter(summary.passed_over.values()):
        paths = [path for path, why in summary.passed_over.items() if why == reason]
        yield "  passed over", f"{some_of(paths)} ({reason})"
    for change in changes.settings:
        yield "Changed", str(change)


def _build_rows(summary: BuildSummary) -> Iterator[Row]:
    yield _units_row(summary, summary.units_tokenized, "tokenized", "to tokenize")
    if engine := summary.engine:
        if summary.engine_note:
            engine += f": {summary.engine_note}"
        elif summary.checked_bytes or summary.reference_documents:
            engine += (
                f"; the reference checked {format_size(summary.checked_bytes)} "
                f"and took {counted(summary.reference_documents, 'document')}"
            )
        yield "Engine", engine
    if checked := summary.checked_conversations:
        yield "Template", f"transformers checked {counted(checked, 'conversation')}"
    if appended := summary.appended:
        added = f"{_document_sum(appended)}; {counted(appended.tokens.written, 'token')}"
        yield "Appended", added if appended.documents.read else "nothing"
    if summary.ledger:
        yield from _ledger_rows(summary.ledger)
    if lost := summary.answers_that_lost_reasoning:
        why = "not trained, since the template leaves out their reasoning"
        yield "Context", f"{counted(lost, 'earlier answer')} {why}"
    if ledger := summary.appended or [*summary.phases.values(), summary][0].ledger:
        yield from _unknown_rows(summary, ledger)
    yield from _benchmark_rows(summary.benchmarks)
    yield from _breakdown_rows(summary)
    if summary.ledger:
        yield from _dataset_rows(summary)
    for name, phase in summary.phases.items():
        assert phase.ledger
        yield f"Phase {name}", phase.output
        changes = (("Changed", str(change)) for change in phase.changes.settings)
        rows = [*changes, *_ledger_rows(phase.ledger), *_dataset_rows(phase), *_version_rows(phase)]
        yield from ((f"  {label}", value) for label, value in rows)
    for number, source in enumerate(summary.whole_run):
        amount = f"{source.tokens_written:,} of {counted(source.tokens_available, 'token')}"
        named = f"{source.name}: " if source.name else ""
        yield "" if number else "Whole run", f"{named}{source.epochs:g} epochs, {amount}"


def _dataset_rows(summary: MixSummary) -> Iterator[Row]:
    yield from _preference_rows(summary.preferences)
    if summary.joined_documents:
        yield "Joined", f"into {counted(summary.joined_documents, 'document')}"
    yield ("Splits", "") if summary.dry_run else ("Shards", _shard_counts(summary))
    for name, split in summary.splits.items():
        written = {"shard": split.shards, "row": split.rows}
        counts = {"document": split.documents} if summary.dry_run else written
        yield f"  {name}", _counts(**counts, token=split.tokens)
    total = sum(source.tokens_written for source in summary.sources)
    for source in summary.sources:
        share = f"{source.tokens_written / total:.2%} of train, {source.epochs:g} epochs"
        share += f", {source.tokens_trained:,} tokens trained" if source.tokens_trained else ""
        if source.tokens_available:
            share += f"; {counted(source.tokens_available, 'token')} available"
        yield f"  from {source.name}", share
        yield from _balance_rows(source)


def _balance_rows(source: SourceRecord) -> Iterator[Row]:
    values = source.balance or []
    total = sum(part.tokens_taken for part in values) or 1
    for part in values[:MOST_VALUES]:
        amount = f"{part.epochs:g} epochs of {counted(part.tokens_available, 'token')}"
        value = "null" if part.value is None else part.value
        yield f"    {value[:MOST_VALUE_CHARACTERS]}", f"{part.tokens_taken / total:.2%}, {amount}"
    if values[MOST_VALUES:]:
        yield "", f"and {len(values) - MOST_VALUES:,} more, which --json and the manifest list"


def _curate_rows(summary: CurateSummary) -> Iterator[Row]:
    yield _units_row(summary, summary.units_read, "read", "to read")
    if summary.ledger:
        yield from _ledger_rows(summary.ledger, has_tokens=False)
        yield from _benchmark_rows(summary.benchmarks)
        yield from _breakdown_rows(summary, "byte")
        yield from _preference_rows(summary.preferences)
        shards = f"{_shard_counts(summary)}; {format_size(summary.output_bytes)}"
        yield ("Splits", "") if summary.dry_run else ("Shards", shards)
    for name, split in summary.splits.items():
        written = {} if summary.dry_run else {"shard": split.shards}
        yield f"  {name}", _counts(**written, record=split.documents)


def _train_rows(summary: TrainSummary) -> Iterator[Row]:
    verb = "to count" if summary.dry_run else "counted"
    yield "Units", f"{summary.units_counted:,} {verb}, {summary.units_reused:,} reused"
    if summary.ledger:
        yield from _document_rows(summary.ledger, kept="used")
        yield "Pieces", f"{summary.distinct_pieces:,} distinct"
        size = f"{summary.vocab_size:,} ids"
        yield "Vocabulary", f"{size}, {summary.bytes_per_token:.2f} bytes a token"
    for name, share in summary.source_shares.items():
        yield f"  from {name}", f"{share:.2%} of the text"


def _samples_rows(summary: SamplesSummary) -> Iterator[Row]:
    yield _units_row(summary, summary.units_tokenized, "read", "to read")
    if summary.ledger:
        yield from _ledger_rows(summary.ledger)
        yield from _unknown_rows(summary, summary.ledger)
        note = ", every choice one token" if summary.is_single_token else ""
        yield "Samples", f"{summary.samples:,} {summary.kind}{note}"
        yield "Shards", _shard_counts(summary)


def _output_rows(summary: Summary) -> Iterator[Row]:
    if summary.dry_run:
        yield "Dry run", f"nothing was written; the executor would be {summary.executor}"
        return
    if isinstance(summary, ShardedSummary):
        yield from _version_rows(summary)
    yield "Output", f"{summary.output}, in {summary.seconds:.1f} s ({summary.executor})"


def _version_rows(summary: ShardedSummary) -> Iterator[Row]:
    if version := summary.version:
        if before := summary.previous_version:
            version += ", as before" if before == version else f", after {before}"
        yield "Version", version
    if summary.retired_bytes:
        count = summary.retired_versions  # 0 if their manifest was lost
        older = counted(count, "older version") if count else "older files"
        size = format_size(summary.retired_bytes)
        yield "Retired", f"{size} in {older}, which `textprep gc` frees"


def _units_row(summary: Summary, count: int, done: str, planned: str) -> Row:
    units = f"{count:,} {planned if summary.dry_run else done}, {summary.units_reused:,} reused"
    if summary.units_measured:
        units += f"; {summary.units_measured:,} {'to measure' if summary.dry_run else 'measured'}"
    if summary.documents_scored:
        units += f"; {counted(summary.documents_scored, 'document')} scored"
    return "Units", units


def _unknown_rows(summary: DatasetSummary, ledger: Ledger) -> Iterator[Row]:
    if unknown := summary.unknown_tokens:
        share = unknown / ledger.tokens.encoded
        yield "Unknown", f"{counted(unknown, 'token')}, {share:.2%} of those encoded"


def _shard_counts(summary: ShardedSummary) -> str:
    return f"{summary.shards_written:,} written, {summary.shards_reused:,} reused"


def _counts(**by_noun: int) -> str:
    return ", ".join(counted(count, noun) for noun, count in by_noun.items())


# The ledger


def _ledger_rows(ledger: Ledger, has_tokens: bool = True) -> Iterator[Row]:
    tokens = ledger.tokens
    yield from _document_rows(ledger)
    if has_tokens:
        came = {"encoded": tokens.encoded, "added": tokens.added, "repeated": tokens.repeated}
        yield "Tokens", _format_sum(came, f"{tokens.written:,} written", tokens.dropped)
    if tokens.trained:
        share = tokens.trained / tokens.written
        yield "Trained", f"{counted(tokens.trained, 'token')}, {share:.1%} of those written"
    if ledger.documents.truncated:
        yield "Truncated", counted(ledger.documents.truncated, "conversation")
    if ledger.padding:
        fill = tokens.written / (tokens.written + ledger.padding)
        yield "Padding", f"{ledger.padding:,} ({fill:.2%} of the slots are filled)"
    if ledger.delimiter_cuts or ledger.hard_cuts:
        yield "Cuts", f"{ledger.delimiter_cuts:,} at a delimiter, {ledger.hard_cuts:,} hard"
    if ledger.replaced_surrogates:
        yield "Replaced", counted(ledger.replaced_surrogates, "lone surrogate")
    if ledger.rejected_files:
        yield "Rejected", counted(ledger.rejected_files, "file")


def _document_rows(ledger: Ledger, kept: str = "written") -> Iterator[Row]:
    yield "Documents", _document_sum(ledger, kept)
    rules = defaultdict(list)
    for reason, count in Counter(ledger.documents.dropped).most_common():
        rule_set, _, rule = reason.partition(".")
        if rule:
            rules[rule_set].append(f"{count:,} {rule}")
    for rule_set in sorted(rules):
        yield f"  {rule_set}", ", ".join(rules[rule_set])


def _document_sum(ledger: Ledger, kept: str = "written") -> str:
    documents = ledger.documents
    came = {"read": documents.read, "repeated": documents.repeated}
    return _format_sum(came, f"{documents.written:,} {kept}", documents.dropped)


def _format_sum(came: dict[str, int], kept: str, dropped: dict[str, int]) -> str:
    """Such as "5 read = 3 written + 2 too short"."""
    left = [f"{count:,} {label}" for label, count in came.items() if count]
    went = [f"{count:,} {name.replace('_', ' ')}" for name, count in by_rule_set(dropped).items()]
    return f"{' + '.join(left)} = {' + '.join([kept, *went])}"


def _preference_rows(counts: PreferenceCounts | None) -> Iterator[Row]:
    if not counts:
        return
    found = "prompts alone"
    if counts.pairs:
        share = counts.chosen_longer / counts.pairs
        found = f"{counted(counts.pairs, 'pair')}; the chosen side is the longer in {share:.1%}"
    elif counts.sides:
        found = f"{counts.good:,} good and {counted(counts.bad, 'bad example')}"
    yield "Preferences", found
    if counts.contradicting:
        yield "", f"{counts.contradicting:,} contradict each other, and stay"


def _benchmark_rows(benchmarks: Iterable[BenchmarkSummary | BenchmarkRecord]) -> Iterator[Row]:
    for benchmark in benchmarks:
        found = f"{benchmark.items_found:,} of {counted(benchmark.items, 'item')} found"
        found += f", {counted(benchmark.documents_dropped, 'document')} dropped"
        found += f"; {benchmark.too_short:,} too short to look for" if benchmark.too_short else ""
        yield "Benchmark", f"{benchmark.name}: {found}"


def _breakdown_rows(counted_in: ShardedSummary | Breakdown, unit: str = "token") -> Iterator[Row]:
    """`unit` is what `top` has counted."""
    if languages := counted_in.languages:
        shown = [
            f"{name} {counts.kept:,} of {counts.kept + counts.dropped:,}"
            for name, counts in islice(languages.items(), MOST_LANGUAGES)
        ]
        more = f", and {len(languages) - len(shown):,} more" if len(languages) > len(shown) else ""
        yield "Languages", f"kept {', '.join(shown)}{more}"
    if counted_in.lines_removed:
        yield "Lines", f"{counted_in.lines_removed:,} removed as repeated"
    for number, cut in enumerate(counted_in.cut_offs[:MOST_VALUES]):
        place = ", ".join(
            filter(None, [cut.source, None if cut.split == "train" else cut.split, cut.within])
        )[:MOST_VALUE_CHARACTERS]
        kept = f"{cut.by} down to {cut.value:.6g} keeps {cut.kept:,} of {cut.reached:,} {unit}s"
        yield "" if number else "Cut-off", f"{place}: {kept}" if place else kept
    if others := counted_in.cut_offs[MOST_VALUES:]:
        yield "", f"and {len(others):,} more, which --json and the manifest list"


# `inspect`


def manifest_rows(manifest: Manifest) -> list[Row]:
    appends = len(manifest.appended_to or ())
    after = f", after {counted(appends, 'append')}" if appends else ""
    return [
        ("Version", id_of(manifest) + after),
        *_format_rows(manifest),
        _input_row(manifest),
        *_ledger_rows(manifest.ledger, manifest.has_tokens),
        *_benchmark_rows(manifest.benchmarks or ()),
        *_breakdown_rows(
            manifest.breakdown or Breakdown(), "token" if manifest.has_tokens else "byte"
        ),
        *_preference_rows(manifest.preferences or None),
        *_split_rows(manifest),
        *_source_rows(manifest),
    ]


def _format_rows(manifest: Manifest) -> Iterator[Row]:
    if not manifest.has_tokens:
        held = "TRL's columns" if manifest.preferences else f"their text in {manifest.text_field!r}"
        yield "Format", f"{manifest.format} records, with {held}"
        yield from ((f"  {name}", kind) for name, kind in manifest.fields.items())
        return
    layout, tokenizer = manifest.layout, manifest.tokenizer
    if samples := manifest.samples:
        shape = f"{samples.kind} samples of at most {samples.max_seq_length:,} ids"
    else:
        shape = f"rows of {layout.seq_len:,} ids" if layout.seq_len else "one document a row"
    yield "Format", f"{layout.format}, {layout.dtype}, {shape}"
    added = {"start": layout.bos_id, "end": layout.eos_id, "pad": layout.pad_id}
    vocabulary = [tokenizer.name or tokenizer.kind, counted(tokenizer.vocab_size, "id")]
    vocabulary += [f"{name} {value}" for name, value in added.items() if value is not None]
    yield "Tokenizer", ", ".join(vocabulary)


def _input_row(manifest: Manifest | TokenizerManifest) -> Row:
    size = format_size(sum(file.bytes for file in manifest.inputs))
    return "Input", f"{counted(len(manifest.inputs), 'file')}, {size}"


def _split_rows(manifest: Manifest) -> Iterator[Row]:
    for name, split in manifest.splits.items():
        if manifest.has_tokens:
            counts = _counts(row=split.rows, document=split.documents, token=split.tokens)
            size = sum(file.bytes for shard in split.shards for file in shard.files)
        else:
            counts, size = _counts(record=split.rows), sum(shard.bytes for shard in split.shards)
        yield f"Split {name}", f"{_counts(shard=len(split.shards))}, {counts}, {format_size(size)}"


def _source_rows(manifest: Manifest) -> Iterator[Row]:
    total = sum(source.tokens_written or 0 for source in manifest.sources) or 1
    for source in manifest.sources:
        if manifest.has_tokens:
            tokens, share = counted(source.tokens_written, "token"), source.tokens_written / total
            amount = f"{tokens}, {share:.2%} of train, {source.epochs:g} epochs"
        else:
            amount = f"{counted(source.documents_read, 'record')} read"
        yield f"Source {source.name}", amount
        yield from _balance_rows(source)


def tokenizer_rows(manifest: TokenizerManifest) -> Iterator[Row]:
    yield "Tokenizer", f"{counted(manifest.vocab_size, 'id')}, from {manifest.command}"
    if pattern := manifest.settings.get("pattern"):
        yield "Pattern", str(pattern)
    yield _input_row(manifest)
    if manifest.ledger:
        yield from _document_rows(manifest.ledger, kept="used")
    yield "Files", ", ".join(file.path for file in manifest.files)


# `diff`


def diff_rows(diff: "Diff") -> Iterator[Row]:
    for label, side in ("From", diff.before), ("To", diff.after):
        yield label, f"{side.version} in {side.folder}"
    tokenizer = diff.tokenizer
    yield "Tokenizer", f"from {tokenizer.before} to {tokenizer.after}" if tokenizer else "the same"
    yield from _section("Settings", list(map(str, diff.settings)))

    inputs = diff.inputs
    lists = {"added": inputs.added, "changed": inputs.changed, "removed": inputs.removed}
    lines = [f"{len(names):,} {verb}: {some_of(names)}" for verb, names in lists.items() if names]
    yield from _section("Inputs", lines and [*lines, f"{inputs.unchanged:,} unchanged"])

    lines = [
        f"{count.name} from {count.before:,} to {count.after:,} ({count.after - count.before:+,})"
        for count in diff.ledger
    ]
    yield from _section("Ledger", lines)

    for moved in diff.documents or ():
        sides = {"came": (moved.came, moved.first_came), "went": (moved.went, moved.first_went)}
        lines = [
            f"{count:,} {verb}, such as {', '.join(first)}"
            for verb, (count, first) in sides.items()
            if count
        ]
        yield from _section(f"Documents of {moved.source}" if moved.source else "Documents", lines)
    for note in diff.notes:
        yield "Note", note


def _section(label: str, lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines or ["the same"]):
        yield "" if number else label, line


# `compare-tokenizers`


def comparison_lines(comparison: "Comparison") -> Iterator[str]:
    """A table for each source, all with the same columns."""
    sources = {source.name: source for source in comparison.sources}
    if len(sources) > 1:
        sources["All sources"] = comparison.total
    tables = [
        [COMPARISON_HEADINGS, *map(_format_figures, source.tokenizers)]
        for source in sources.values()
    ]
    columns = zip(*(row for table in tables for row in table), strict=True)
    name_width, *widths = (max(map(len, column)) for column in columns)
    name_width = min(name_width, COMPARISON_WIDTH - 2 - sum(width + 2 for width in widths))

    for number, (title, source) in enumerate(sources.items()):
        if number:
            yield ""
        yield f"{title}: {_describe_sample(source)}"
        for name, *cells in tables[number]:
            if len(name) > name_width:  # two long paths may differ anywhere, so none is shortened
                yield f"  {name}"
                name = ""
            yield "  " + "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])


def _describe_sample(source: "SourceFigures") -> str:
    documents = counted(source.sample_documents, "document")
    if source.is_whole:
        return f"all {format_size(source.sample_bytes)} of text, in {documents}"
    stored = format_size(source.input_bytes)
    return f"a sample of {format_size(source.sample_bytes)} from {documents}, out of {stored}"


def _format_figures(figures: "Figures") -> tuple[str, ...]:
    used = f"{figures.ids_used:,} of {figures.vocab_size:,}"
    return (
        figures.tokenizer,
        "-" if figures.bytes_per_token is None else f"{figures.bytes_per_token:.3f}",
        f"{figures.tokens:,}",
        _format_share(figures.unknown_share),
        f"{used} {figures.ids_used / figures.vocab_size:>4.0%}",
    )


def _format_share(share: float | None) -> str:
    if not share:
        return "-" if share is None else "none"
    return "<0.01%" if share < 0.0001 else f"{share:.2%}"
