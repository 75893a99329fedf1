"""The summaries of the last runs. Times and engines belong here, and never in the manifest."""

import time

from textprep import storage
from textprep.dataset.folder import STATE, is_own, stem_for
from textprep.dataset.manifest import to_json
from textprep.pipeline.summary import Summary

RECORDS_KEPT = 30


def record_run(output: str, summary: Summary) -> None:
    folder = f"{output}/{STATE}/runs"
    earlier = [entry for entry in storage.children(folder) if is_own(entry.path)]
    last_number = earlier[-1].name[:8] if earlier else ""
    number = int(last_number) + 1 if last_number.isdigit() else 1
    record = {"ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "summary": summary}
    path = f"{folder}/{number:08d}-{stem_for(number)}.json"
    storage.write(path, [to_json(record)], durable=False)
    for entry in earlier[: 1 - RECORDS_KEPT]:
        storage.delete(entry.path)
