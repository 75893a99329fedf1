"""Brings a worker's notice of a rate limit to the driver, since its stderr reaches nobody.

The first worker with a notice starts a mailbox, so a run without one pays for no actor.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

from textprep.execution.on_ray.watching import watching
from textprep.execution.progress import Progress
from textprep.patching import replaced
from textprep.storage import rate_limit

LOOK_SECONDS = 2.0
ANSWER_SECONDS = 30.0


class _Mailbox:
    """Workers meet a limit together, so the latest notice speaks for all."""

    notice = ""

    def exchange(self, notice: str) -> str:
        earlier, self.notice = self.notice, notice
        return earlier


def _name() -> str:
    import ray

    return f"textprep-notices-{ray.get_runtime_context().get_job_id()}"


@cache  # an actor lives as long as a handle to it
def _mailbox(name: str) -> Any:
    import ray

    return ray.remote(_Mailbox).options(name=name, get_if_exists=True, num_cpus=0).remote()


def sending_notices() -> AbstractContextManager[None]:
    """In a task."""
    import ray

    def send(notice: str) -> None:
        with suppress(ray.exceptions.RayError):  # a lost notice must not fail the work
            ray.get(_mailbox(_name()).exchange.remote(notice), timeout=ANSWER_SECONDS)

    return replaced(rate_limit, tell=send)


@contextmanager
def showing_notices(progress: Progress) -> Iterator[None]:
    import ray

    name = _name()

    def look() -> None:
        # There may be no mailbox. The stage itself reports a cluster that has gone.
        with suppress(ValueError, ray.exceptions.RayError):
            mailbox: Any = ray.get_actor(name)
            notice: Any = ray.get(mailbox.exchange.remote(""), timeout=ANSWER_SECONDS)
            if notice:
                progress.notice(notice)

    with watching(look, LOOK_SECONDS):
        yield
    look()
