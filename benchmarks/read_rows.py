"""Reads a dataset's rows for one epoch, or until the time is up, with any release of textprep."""

import argparse
import json
import time
from collections import Counter
from typing import Any

import textprep


def count_requests(counts: Counter[str]) -> None:
    """Every request that s3fs makes goes through this one method."""
    from s3fs import S3FileSystem

    call = S3FileSystem._call_s3

    async def counted(self: Any, method: str, *arguments: Any, **options: Any) -> Any:
        counts["requests"] += 1
        answer = await call(self, method, *arguments, **options)
        counts["bytes"] += answer["ContentLength"] if method == "get_object" else 0
        return answer

    S3FileSystem._call_s3 = counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("seconds", type=float)
    parser.add_argument("--boundaries", action="store_true")
    parser.add_argument("--spans", action="store_true")
    parser.add_argument("--in-order", action="store_true")
    arguments, counts = parser.parse_args(), Counter()
    # Files that were just built are in memory, so nothing waits. That clock is slow to look at.
    clock, rows_per_look = time.process_time, 100
    if arguments.dataset.startswith("s3://"):
        count_requests(counts)
        clock, rows_per_look = time.perf_counter, 1
    data = textprep.open_dataset(arguments.dataset)
    rows = data.with_boundaries() if arguments.boundaries else data
    rows = data.span_corruption() if arguments.spans else rows
    sampler = rows.sampler(seed=1, shuffle=not arguments.in_order)
    counts.clear()
    times = [clock()]
    for number in sampler:
        rows[number]
        counts["rows"] += 1
        if counts["rows"] % rows_per_look == 0:
            times.append(clock())
            if times[-1] - times[0] > arguments.seconds:
                break
    later = times[len(times) // 2 :]
    rates = {
        "rate": counts["rows"] / (clock() - times[0]),
        "later rate": (len(later) - 1) * rows_per_look / max(later[-1] - later[0], 1e-9),
    }
    print(json.dumps({**counts, **rates}))


if __name__ == "__main__":
    main()
