"""A task of an ended run publishes nothing, however long it stood still, and at whatever point.

A task stages its files, then checks its run's permit, and then publishes them. A run that ends or
takes over removes the permit, and then all that is staged. So a task that passed the check had
staged its files already, and finds them gone.
"""

import errno
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Self

from msgspec import Struct

from textprep import storage
from textprep.dataset.folder import STATE, is_managed
from textprep.errors import Busy, TextprepError
from textprep.hashing import Buffer
from textprep.storage.failures import report_errors
from textprep.storage.local import LocalDisk
from textprep.storage.locks import Lock
from textprep.storage.paths import is_on_s3

PERMIT = f"{STATE}/permit"  # it names the run whose tasks may publish
STAGING = f"{STATE}/staging"  # on a disk; on S3 a staged file is an unfinished upload

Contents = Sequence[Sequence[Buffer]]


class Permit(Struct, frozen=True):
    output: str
    run: str

    def is_valid(self) -> bool:
        # Read, since a network disk may answer for a file's status from memory.
        return storage.read_if_present(f"{self.output}/{PERMIT}") == self.run.encode()

    def check(self) -> None:
        if not self.is_valid():
            raise Busy(
                f"This run may no longer write to {storage.shown(self.output)}: another has taken "
                f"over, or {PERMIT} was removed. Run the command again."
            )

    @contextmanager
    def staged(self, contents: Contents) -> Iterator[Callable[[Sequence[str]], None]]:
        """Yields a function that publishes these files, given their paths below the output."""
        with report_errors("write to", self.output), ExitStack() as stack:
            if not storage.is_local(self.output):
                yield partial(self._upload, contents)
                return
            stage = partial(LocalDisk().staged, f"{self.output}/{STAGING}", durable=True)
            movers = [stack.enter_context(stage(buffers)) for buffers in contents]
            yield partial(self._move, contents, movers)

    def _move(
        self, contents: Contents, movers: list[Callable[[str], None]], paths: Sequence[str]
    ) -> None:
        self.check()
        for path, buffers, move in zip(paths, contents, movers, strict=True):
            try:
                move(f"{self.output}/{path}")
            except OSError as error:
                self.check()
                if error.errno != errno.EXDEV:
                    raise
                self._write(path, buffers)  # its folder is a link to another disk

    def _upload(self, contents: Contents, paths: Sequence[str]) -> None:
        files = dict(zip(paths, contents, strict=True))
        if is_on_s3(self.output):
            from textprep.storage.buckets import upload_together

            upload_together({f"{self.output}/{path}": files[path] for path in files}, self.check)
            return
        for path, buffers in files.items():
            self._write(path, buffers)

    def _write(self, path: str, buffers: Sequence[Buffer]) -> None:
        """Where nothing that is staged can be taken away, the check comes as late as it can."""
        folder, _, name = f"{self.output}/{path}".rpartition("/")
        with storage.staged(folder, buffers) as publish:
            self.check()
            publish(name)


def revoke(output: str) -> None:
    """After this, no task that has started can publish. Hold the output's lock."""
    if storage.status(f"{output}/{PERMIT}"):
        storage.delete(f"{output}/{PERMIT}")
    if storage.is_local(output):
        for entry in storage.children(f"{output}/{STAGING}"):
            if is_managed(entry.path):
                storage.delete(entry.path)
    elif is_on_s3(output):
        from textprep.storage.buckets import abort_uploads

        with report_errors("abort the uploads to", output):
            # Deeper down lies the cache, which other outputs may be writing to.
            abort_uploads(output, lambda path: path.count("/") == 1 and is_managed(path))


class Permits:
    """A run's side of it. A run that writes no shard issues no permit."""

    def __init__(self, output: str, lock: Lock) -> None:
        self.output, self.lock = output, lock
        self.issued: Permit | None = None

    def __enter__(self) -> Self:
        revoke(self.output)  # that of a run which was killed
        return self

    def issue(self) -> Permit:
        if not self.issued:
            self.lock.confirm()
            self.issued = Permit(self.output, secrets.token_hex(16))
            storage.write(f"{self.output}/{PERMIT}", [self.issued.run.encode()], durable=False)
        return self.issued

    def __exit__(self, *_: object) -> None:
        with suppress(TextprepError):  # then the next run does it
            # If another run has taken over, what is staged is its own.
            if self.issued and self.issued.is_valid():
                revoke(self.output)
