"""Summaries as short tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from textprep.config.quantities import counted, format_size
from textprep.dataset.ledger import Ledger, by_rule_set
from textprep.dataset.manifest import BenchmarkRecord, RecordsManifest
from textprep.dataset.trained import TokenizerManifest
from textprep.dataset.versions import id_of
from textprep.errors import some_of
from textprep.pipeline.summary import (
    BenchmarkSummary,
    BuildSummary,
    CurateSummary,
    DatasetSummary,
    SamplesSummary,
    ShardedSummary,
    Summary,
    TrainSummary,
)

Rows = list[tuple[str, str]]


def input_rows(summary: Summary) -> Rows:
    rows = [
        ("Input", f"{counted(summary.input_files, 'file')}, {format_size(summary.input_bytes)}")
    ]
    changes = summary.changes
    if changes.changed or changes.removed or changes.unchanged:
        lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed}
        rows += [(f"  {label}", some_of(names)) for label, names in lists.items() if names]
        rows.append(("  unchanged", counted(changes.unchanged, "file")))
    for reason in Counter(summary.passed_over.values()):
        paths = [path for path, why in summary.passed_over.items() if why == reason]
        rows.append(("  passed over", f"{some_of(paths)} ({reason})"))
    return rows + [("Changed", str(change)) for change in changes.settings]


def _account(counts: dict[str, int], written: int, dropped: dict[str, int]) -> str:
    came = " + ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    totals = by_rule_set(dropped)
    went = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in totals.items()]
    return f"{came} = {' + '.join([f'{written:,} written', *went])}"


def _rule_rows(dropped: dict[str, int]) -> Rows:
    rules = defaultdict(list)
    for reason, count in Counter(dropped).most_common():
        rule_set, _, rule = reason.partition(".")
        if rule:
            rules[rule_set].append(f"{count:,} {rule}")
    return [(f"  {rule_set}", ", ".join(rules[rule_set])) for rule_set in sorted(rules)]


def ledger_rows(ledger: Ledger) -> Rows:
    documents, tokens = ledger.documents, ledger.tokens
    came = {"encoded": tokens.encoded, "added": tokens.added, "repeated": tokens.repeated}
    read = {"read": documents.read, "repeated": documents.repeated}
    rows = [
        ("Documents", _account(read, documents.written, documents.dropped)),
        *_rule_rows(documents.dropped),
        ("Tokens", _account(came, tokens.written, tokens.dropped)),
    ]
    if tokens.trained:
        share = tokens.trained / tokens.written
        rows.append(
            ("Trained", f"{counted(tokens.trained, 'token')}, {share:.1%} of those written")
        )
    if documents.truncated:
        rows.append(("Truncated", counted(documents.truncated, "conversation")))
    if ledger.padding:
        fill = tokens.written / (tokens.written + ledger.padding)
        rows.append(("Padding", f"{ledger.padding:,} ({fill:.2%} of the slots are filled)"))
    if ledger.delimiter_cuts or ledger.hard_cuts:
        rows.append(
            ("Cuts", f"{ledger.delimiter_cuts:,} at a delimiter, {ledger.hard_cuts:,} hard")
        )
    if ledger.replaced_surrogates:
        rows.append(("Replaced", f"{counted(ledger.replaced_surrogates, 'lone surrogate')}"))
    if ledger.rejected_files:
        rows.append(("Rejected", counted(ledger.rejected_files, "file")))
    return rows


def benchmark_rows(benchmarks: Iterable[BenchmarkSummary | BenchmarkRecord]) -> Rows:
    rows = []
    for one in benchmarks:
        found = f"{one.name}: {one.items_found:,} of {counted(one.items, 'item')} found"
        found += f", {counted(one.documents_dropped, 'document')} dropped"
        too_short = f"; {one.too_short:,} too short to look for" if one.too_short else ""
        rows.append(("Benchmark", found + too_short))
    return rows


def _appended_rows(ledger: Ledger | None) -> Rows:
    if not ledger:
        return []
    if not ledger.documents.read:
        return [("Appended", "nothing")]
    documents = ledger_rows(ledger)[0][1]
    return [("Appended", f"{documents}; {counted(ledger.tokens.written, 'token')}")]


def _unknown_rows(summary: DatasetSummary, ledger: Ledger) -> Rows:
    if not summary.unknown_tokens:
        return []
    share = summary.unknown_tokens / ledger.tokens.encoded
    return [
        ("Unknown", f"{counted(summary.unknown_tokens, 'token')}, {share:.2%} of those encoded")
    ]


def run_rows(summary: Summary) -> Rows:
    if summary.dry_run:
        return [("Dry run", f"nothing was written; the executor would be {summary.executor}")]
    output = "Output", f"{summary.output}, in {summary.seconds:.1f} s ({summary.executor})"
    if not isinstance(summary, ShardedSummary):
        return [output]
    return [_version_row(summary), *_retired_rows(summary), output]


def _retired_rows(summary: ShardedSummary) -> Rows:
    if not summary.retired_bytes:
        return []
    count = summary.retired_versions  # 0 if their manifest was lost
    older = counted(count, "older version") if count else "older files"
    size = format_size(summary.retired_bytes)
    return [("Retired", f"{size} in {older}, which `textprep gc` frees")]


def _version_row(summary: ShardedSummary) -> tuple[str, str]:
    now, before = summary.version, summary.previous_version
    if not before:
        return "Version", str(now)
    return "Version", f"{now}, as before" if now == before else f"{now}, after {before}"


def _units_row(summary: Summary, made: int, verb: str) -> tuple[str, str]:
    units = f"{made:,} {verb}, {summary.units_reused:,} reused"
    if summary.units_measured:
        units += f"; {summary.units_measured:,} {'to measure' if summary.dry_run else 'measured'}"
    return "Units", units


def build_rows(summary: BuildSummary) -> Rows:
    verb = "to tokenize" if summary.dry_run else "tokenized"
    rows = [*input_rows(summary), _units_row(summary, summary.units_tokenized, verb)]
    if summary.ledger:
        engine = str(summary.engine)
        if summary.engine_note:
            engine += f": {summary.engine_note}"
        elif summary.checked_bytes or summary.reference_documents:
            engine += (
                f"; the reference checked {format_size(summary.checked_bytes)} "
                f"and took {counted(summary.reference_documents, 'document')}"
            )
        rows += [("Engine", engine)] if summary.engine else []
        if checked := summary.checked_conversations:
            rows.append(("Template", f"transformers checked {counted(checked, 'conversation')}"))
        rows += [*_appended_rows(summary.appended), *ledger_rows(summary.ledger)]
        if lost := summary.answers_that_lost_reasoning:
            why = "not trained, since the template leaves out their reasoning"
            rows.append(("Context", f"{counted(lost, 'earlier answer')} {why}"))
        rows += _unknown_rows(summary, summary.appended or summary.ledger)
        rows += benchmark_rows(summary.benchmarks)
        rows.append(
            ("Shards", f"{summary.shards_written:,} written, {summary.shards_reused:,} reused")
        )
    for name, split in summary.splits.items():
        counts = (split.shards, "shard"), (split.rows, "row"), (split.tokens, "token")
        rows.append((f"  {name}", ", ".join(counted(*count) for count in counts)))
    total = sum(source.tokens_written for source in summary.sources)
    for source in summary.sources:
        share = f"{source.tokens_written / total:.2%} of train, {source.epochs:g} epochs"
        share += f", {source.tokens_trained:,} tokens trained" if source.tokens_trained else ""
        rows.append((f"  from {source.name}", share))
    return rows + run_rows(summary)


def _record_ledger_rows(ledger: Ledger) -> Rows:
    return [row for row in ledger_rows(ledger) if row[0] != "Tokens"]


def curate_rows(summary: CurateSummary) -> Rows:
    verb = "to read" if summary.dry_run else "read"
    rows = [*input_rows(summary), _units_row(summary, summary.units_read, verb)]
    if summary.ledger:
        shards = f"{summary.shards_written:,} written, {summary.shards_reused:,} reused"
        rows += _record_ledger_rows(summary.ledger) + benchmark_rows(summary.benchmarks)
        rows.append(("Shards", f"{shards}; {format_size(summary.output_bytes)}"))
    for name, split in summary.splits.items():
        counts = counted(split.shards, "shard"), counted(split.rows, "record")
        rows.append((f"  {name}", ", ".join(counts)))
    return rows + run_rows(summary)


def records_rows(manifest: RecordsManifest) -> Rows:
    size = format_size(sum(file.bytes for file in manifest.inputs))
    rows = [
        ("Version", id_of(manifest)),
        ("Format", f"{manifest.format} records, with their text in {manifest.text_field!r}"),
    ]
    rows += [(f"  {name}", kind) for name, kind in manifest.fields.items()]
    rows.append(("Input", f"{counted(len(manifest.inputs), 'file')}, {size}"))
    rows += _record_ledger_rows(manifest.ledger) + benchmark_rows(manifest.benchmarks or ())
    for name, split in manifest.splits.items():
        counts = [counted(len(split.shards), "shard"), counted(split.rows, "record")]
        counts.append(format_size(sum(shard.bytes for shard in split.shards)))
        rows.append((f"Split {name}", ", ".join(counts)))
    for source in manifest.sources:
        rows.append((f"Source {source.name}", f"{counted(source.documents_read, 'record')} read"))
    return rows


def _documents_used(ledger: Ledger) -> Rows:
    used = ledger_rows(ledger)[0][1].replace("written", "used")
    return [("Documents", used), *_rule_rows(ledger.documents.dropped)]


def tokenizer_rows(manifest: TokenizerManifest) -> Rows:
    size = format_size(sum(file.bytes for file in manifest.inputs))
    rows = [("Tokenizer", f"{counted(manifest.vocab_size, 'id')}, from {manifest.command}")]
    if pattern := manifest.settings.get("pattern"):
        rows.append(("Pattern", str(pattern)))
    rows.append(("Input", f"{counted(len(manifest.inputs), 'file')}, {size}"))
    if manifest.ledger:
        rows += _documents_used(manifest.ledger)
    return [*rows, ("Files", ", ".join(file.path for file in manifest.files))]


def train_rows(summary: TrainSummary) -> Rows:
    rows = input_rows(summary)
    verb = "to count" if summary.dry_run else "counted"
    rows.append(("Units", f"{summary.units_counted:,} {verb}, {summary.units_reused:,} reused"))
    if summary.ledger:
        rows += [
            *_documents_used(summary.ledger),
            ("Pieces", f"{summary.distinct_pieces:,} distinct"),
            (
                "Vocabulary",
                f"{summary.vocab_size:,} ids, {summary.bytes_per_token:.2f} bytes a token",
            ),
        ]
    for name, share in summary.source_shares.items():
        rows.append((f"  from {name}", f"{share:.2%} of the text"))
    return rows + run_rows(summary)


def samples_rows(summary: SamplesSummary) -> Rows:
    verb = "to read" if summary.dry_run else "read"
    rows = [("Units", f"{summary.units_tokenized:,} {verb}, {summary.units_reused:,} reused")]
    if summary.ledger:
        note = ", every choice one token" if summary.is_single_token else ""
        rows += [
            *ledger_rows(summary.ledger),
            *_unknown_rows(summary, summary.ledger),
            ("Samples", f"{summary.samples:,} {summary.kind}{note}"),
            ("Shards", f"{summary.shards_written:,} written, {summary.shards_reused:,} reused"),
        ]
    return input_rows(summary) + rows + run_rows(summary)


def rows_of(summary: BuildSummary | CurateSummary | TrainSummary | SamplesSummary) -> Rows:
    if isinstance(summary, CurateSummary):
        return curate_rows(summary)
    if isinstance(summary, BuildSummary):
        return build_rows(summary)
    return train_rows(summary) if isinstance(summary, TrainSummary) else samples_rows(summary)
