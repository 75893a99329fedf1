"""How the last runs ended. Times and engines belong here, and never in the manifest."""

import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from textprep import storage
from textprep.dataset.folder import STATE, is_managed, read_owner, stem_for
from textprep.dataset.manifest import to_json
from textprep.errors import Failure, TextprepError

RECORDS_KEPT = 30
RUNS = f"{STATE}/runs"


def record_success(output: str, summary: object) -> None:
    _write_record(output, {"summary": summary})


def record_failure(output: str, error: BaseException) -> None:
    """Only in a folder of ours. The run may have failed before it had the lock."""
    with suppress(TextprepError):  # the storage may be what has failed
        if read_owner(output):
            _write_record(output, {"error": Failure.of(error)})


class _Versions(Struct):
    version: str | None = None
    previous_version: str | None = None


class _Record(Struct):
    ended: str
    summary: _Versions


def read_commit_times(output: str) -> dict[str, str]:
    """By the versions' ids, as far back as the records go."""
    times = {}
    for entry in _list_records(output):
        with suppress(msgspec.DecodeError):  # a failure's record, or one that a crash has cut short
            record = msgspec.json.decode(storage.read_if_present(entry.path) or b"", type=_Record)
            if (made := record.summary.version) and made != record.summary.previous_version:
                times[made] = record.ended
    return times


def _write_record(output: str, outcome: dict[str, object]) -> None:
    earlier = _list_records(output)
    last_number = earlier[-1].name[:8] if earlier else ""
    number = int(last_number) + 1 if last_number.isdigit() else 1
    data = to_json({"ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), **outcome})
    # Named by its content too, since a run that was refused may take the same number.
    storage.write(f"{output}/{RUNS}/{number:08d}-{stem_for(data)}.json", [data], durable=False)
    for entry in earlier[: 1 - RECORDS_KEPT]:
        storage.delete(entry.path)


def _list_records(output: str) -> list[storage.Entry]:
    entries = storage.children(f"{output}/{RUNS}")
    return [entry for entry in entries if is_managed(entry.path) and entry.name.endswith(".json")]
