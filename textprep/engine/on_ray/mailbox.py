"""Brings to the driver what a running task has to say: a notice of a rate limit, or its headway.

A worker's stderr reaches nobody. The first worker with something to say starts a mailbox, so most
runs pay for no actor.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from textprep.engine.headway import Listener, listening
from textprep.engine.on_ray.watching import watching
from textprep.engine.progress import Progress
from textprep.patching import replaced
from textprep.storage import rate_limit

LOOK_SECONDS = 2.0
ANSWER_SECONDS = 30.0


class Channel(NamedTuple):
    """What tells one stage's mail from another's."""

    stage: str
    seconds_between: float  # before a task's first word of its headway, and between any two


class _Mailbox:
    def __init__(self) -> None:
        self.notice = ""  # workers meet a limit together, so the latest speaks for all
        self.shares: dict[tuple[str, int], float] = {}

    def put_notice(self, notice: str) -> None:
        self.notice = notice

    def put_share(self, stage: str, index: int, share: float) -> None:
        self.shares[stage, index] = share

    def take(self, stage: str) -> tuple[str, dict[int, float]]:
        shares = {key: self.shares.pop(key) for key in list(self.shares) if key[0] == stage}
        notice, self.notice = self.notice, ""
        return notice, {index: share for (_, index), share in shares.items()}


def _name() -> str:
    import ray

    return f"textprep-mailbox-{ray.get_runtime_context().get_job_id()}"


@cache  # an actor lives as long as a handle to it
def _mailbox(name: str) -> Any:
    import ray

    return ray.remote(_Mailbox).options(name=name, get_if_exists=True, num_cpus=0).remote()


def _send(method: str, *arguments: object) -> None:
    import ray

    try:
        ray.get(getattr(_mailbox(_name()), method).remote(*arguments), timeout=ANSWER_SECONDS)
    except ray.exceptions.RayError:  # lost mail must not fail the work
        _mailbox.cache_clear()  # it may have died with the worker that started it


@contextmanager
def sending_mail(channel: Channel, index: int) -> Iterator[None]:
    """In a task, while it works on this item."""
    sent_at = time.monotonic()

    def send_share(share: float) -> None:
        nonlocal sent_at
        if time.monotonic() - sent_at >= channel.seconds_between:
            _send("put_share", channel.stage, index, share)
            sent_at = time.monotonic()

    def send_notice(notice: str) -> None:
        _send("put_notice", notice)

    with replaced(rate_limit, tell=send_notice), listening(send_share):
        yield


@contextmanager
def receiving_mail(channel: Channel, progress: Progress, listener: Listener) -> Iterator[None]:
    import ray

    name = _name()

    def look() -> None:
        # There may be no mailbox. The stage itself reports a cluster that has gone.
        with suppress(ValueError, ray.exceptions.RayError):
            mailbox: Any = ray.get_actor(name)
            mail: Any = ray.get(mailbox.take.remote(channel.stage), timeout=ANSWER_SECONDS)
            notice, shares = mail
            if notice:
                progress.notice(notice)
            for index, share in shares.items():
                listener(index, share)

    with watching(look, LOOK_SECONDS):
        yield
    look()
