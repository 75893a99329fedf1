"""All that reaches the terminal passes here, so that no file name or document can drive it."""

import json
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import msgspec

from textprep.config.quantities import format_size
from textprep.engine.progress import Progress
from textprep.redaction import escaped

COMPILING = "compiling, once after an install"
SECONDS_BETWEEN_LINES = 5.0
LEAST_WRAPPED_WIDTH = 20

_reserved: list[TextIO] = []  # the real standard output, once it is kept for the result


def reserve_stdout() -> None:
    """From here on, what Ray, a library or a child process prints goes to standard error."""
    sys.stdout.flush()
    _reserved.append(open(os.dup(1), "w", encoding=sys.stdout.encoding))  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def stdout() -> TextIO:
    """Where a command's result goes."""
    return _reserved[0] if _reserved else sys.stdout


@contextmanager
def ignore_closed_pipe() -> Iterator[None]:
    try:
        yield
        stdout().flush()
    except BrokenPipeError:  # such as `head`, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2), file=stdout())


def say(text: str, *, error: bool = False) -> None:
    stream = sys.stderr if error else stdout()
    encoding = stream.encoding or "utf-8"
    printable = re.sub(r"[^\t\n]+", lambda part: escaped(part[0]), text)
    print(printable.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_wrapped(line: str, *, error: bool = False, indent: int = 2) -> None:
    """On a terminal, a long line breaks between words. In a log it stays whole, for grep."""
    line, stream = escaped(line), sys.stderr if error else stdout()
    width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    if width >= indent + LEAST_WRAPPED_WIDTH:
        # A path or a flag must stay in one piece, to be copied.
        wrapper = textwrap.TextWrapper(
            width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
        )
        line = wrapper.fill(line)
    say(line, error=error)


def say_error(message: str) -> None:
    """Later lines are indented, so that none can pass for a message of its own."""
    for line in f"error: {message}".replace("\n", "\n  ").split("\n"):
        say_wrapped(line, error=True)


def say_warnings(warnings: Sequence[str]) -> None:
    """Call it last, where the warnings are seen."""
    stdout().flush()  # else a log of both streams would have the summary after them
    for warning in warnings:
        say_wrapped(f"warning: {warning}", error=True)


def say_table(rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        say_wrapped(f"{label:<{width}}  {value}".rstrip(), indent=width + 2)


def say_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip().replace("\n", "\\n"))


class _ProgressLines(Progress):
    """For logs."""

    title, has_compiled = "Starting", False

    def start(self, title: str, total: int, unit: str = "B") -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, 0
        self.started = self.shown_at = time.monotonic()
        self.show(f"{title}: {self.amount(total)}" if total else title)

    def advance(self, amount: int) -> None:
        self.done += amount
        if self.done >= self.total or time.monotonic() - self.shown_at > SECONDS_BETWEEN_LINES:
            self.shown_at = time.monotonic()
            self.show(f"{self.title}: {self.done / max(self.total, 1):.0%}, {self.pace()}")

    def note_compiling(self) -> None:
        if not self.has_compiled:
            self.has_compiled = True
            self.show(f"{self.title}: {COMPILING}")

    def notice(self, text: str) -> None:
        say(escaped(text), error=True)  # a bar moves down to make room

    def amount(self, count: float) -> str:
        return format_size(count) if self.unit == "B" else f"{count:,.0f} {self.unit}"

    def pace(self) -> str:
        rate = self.done / max(time.monotonic() - self.started, 1e-6)
        left = round(max(self.total - self.done, 0) / max(rate, 1e-6))
        speed = f"{rate / 1e6:,.1f} MB" if self.unit == "B" else self.amount(rate)
        if 100 * self.done < self.total and time.monotonic() - self.started < 60:
            return "starting"  # loading and compiling would pass for the rate
        return f"{speed}/s, {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"

    def show(self, line: str) -> None:
        say(escaped(line), error=True)


class _ProgressBar(_ProgressLines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.TextColumn("{task.description:<12}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[pace]}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )

    def start(self, title: str, total: int, unit: str = "B") -> None:
        super().start(title, total, unit)
        for earlier in self.bar.task_ids:
            self.bar.remove_task(earlier)
        self.task = self.bar.add_task(escaped(title), total=total or None, pace="")

    def advance(self, amount: int) -> None:
        self.done += amount
        self.bar.update(self.task, completed=self.done, pace=self.pace())

    def note_compiling(self) -> None:
        for task in self.bar.task_ids:
            self.bar.update(task, pace=COMPILING)

    def show(self, line: str) -> None:
        pass


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    progress = _ProgressBar()
    with progress.bar:
        yield progress
