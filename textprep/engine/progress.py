"""What a job tells while it runs. The base class keeps quiet, but for notices."""

import logging
import time


class Progress:
    def start(self, title: str, total: int, unit: str = "B") -> None:
        """A stage begins, and the one before it has ended."""

    def advance(self, amount: int) -> None:
        pass

    def notice(self, text: str) -> None:
        """Why nothing moves. It may come from any thread."""
        logging.getLogger("textprep").warning(text)


class Timed(Progress):
    """Passes everything on, and notes how long each stage took."""

    def __init__(self, shown: Progress) -> None:
        self.shown, self.seconds = shown, dict[str, float]()
        self._title, self._since = "Planning", time.monotonic()

    def start(self, title: str, total: int, unit: str = "B") -> None:
        self.lap(title)
        self.shown.start(title, total, unit)

    def advance(self, amount: int) -> None:
        self.shown.advance(amount)

    def notice(self, text: str) -> None:
        self.shown.notice(text)

    def lap(self, title: str) -> None:
        now = time.monotonic()
        self.seconds[self._title] = round(self.seconds.get(self._title, 0) + now - self._since, 3)
        self._title, self._since = title, now
