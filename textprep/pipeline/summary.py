"""What a job reports when it ends. `--json` prints exactly this."""

from collections.abc import Iterable

from msgspec import Struct, field

from textprep.shards.ledger import Ledger
from textprep.shards.manifest import Input


class Changes(Struct):
    """Input files, against the version that was there before."""

    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    unchanged: int = 0

    @classmethod
    def between(cls, before: Iterable[Input], after: Iterable[Input]) -> "Changes":
        old, changes = {file.path: file for file in before}, cls()
        for file in after:
            if file.path not in old:
                changes.added.append(file.path)
            elif old.pop(file.path).xxh128 != file.xxh128:
                changes.changed.append(file.path)
            else:
                changes.unchanged += 1
        changes.removed = list(old)
        return changes


class SplitSummary(Struct):
    shards: int
    rows: int
    documents: int
    tokens: int


class Summary(Struct, kw_only=True):
    output: str
    dry_run: bool = False
    executor: str
    seconds: float = 0.0
    input_files: int
    input_bytes: int
    changes: Changes = field(default_factory=Changes)
    passed_over: dict[str, str] = {}
    warnings: list[str] = []
    ledger: Ledger | None = None  # None in a dry run
    units_reused: int = 0


class BuildSummary(Summary, kw_only=True):
    units_tokenized: int = 0
    shards_written: int = 0
    shards_reused: int = 0
    engine: str | None = None
    engine_note: str | None = None  # why it is not the fast one
    reference_documents: int = 0  # encoded by the reference in this run
    checked_bytes: int = 0  # encoded by both in this run
    splits: dict[str, SplitSummary] = {}
