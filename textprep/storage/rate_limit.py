"""Waiting for a server that answers 429, Too Many Requests."""

import math
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

MOST_SECONDS = 1800  # for one request: six of the Hub's five-minute windows
LONGEST_GUESS_SECONDS = 60


class StillLimited(Exception):
    pass


def tell(notice: str) -> None:
    print(notice, file=sys.stderr, flush=True)


class Patience:
    """The waits of one request."""

    def __init__(self) -> None:
        self.waited = 0

    def wait(self, headers: Mapping[str, str]) -> None:
        asked = seconds_asked(headers)
        # Without a word from the server, each wait is as long as all before it.
        seconds = min(self.waited, LONGEST_GUESS_SECONDS) if asked is None else asked
        seconds += 1  # servers round down
        if self.waited + seconds > MOST_SECONDS:
            raise StillLimited(
                f"the server's rate limit (429) lasts over {MOST_SECONDS // 60} minutes"
            )
        tell(f"Rate limited by the server (429): waiting {seconds} s")
        time.sleep(seconds)
        self.waited += seconds


def seconds_asked(headers: Mapping[str, str]) -> int | None:
    # Such as `"api";r=0;t=55`. The Hub sends it with every answer, so only a spent quota counts.
    spent = re.findall(r";\s*r=0\s*;\s*t=(\d{1,12})", headers.get("ratelimit", ""))
    asked = [int(seconds) for seconds in spent]
    after = headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):  # absent, or neither a number nor a date
        asked.append(math.ceil(float(after)) if after[:1].isdigit() else _until(after, headers))
    return max(0, *asked) if asked else None


def _until(date: str, headers: Mapping[str, str]) -> int:
    """By the server's own clock, where it shows it."""
    now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
    return math.ceil(parsedate_to_datetime(date).timestamp() - now)
