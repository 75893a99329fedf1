"""The first run after an install, in which Numba compiles: who is told, and who helps.

It does not import Numba, which most builds do without.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile
from typing import TypeAlias

WarmUp: TypeAlias = Callable[[], object]  # calls some kernels on a scrap of data

MOST_HELPERS = 3  # each compiles the kernels' shared parts again
HELPER = "import pickle, sys\nfor warm_up in pickle.load(sys.stdin.buffer): warm_up()"

listeners: list[Callable[[], None]] = []


def announce() -> None:
    """A kernel is about to be compiled, here or in a worker."""
    for listener in tuple(listeners):
        listener()


@contextmanager
def compiling_ahead(warm_ups: Sequence[WarmUp], spare_cores: int) -> Iterator[None]:
    """Other processes compile what a job needs last, while it compiles what it needs first.

    They meet in Numba's cache. If one fails, the job does that part itself.
    """
    count = min(spare_cores, MOST_HELPERS, len(warm_ups) - 1)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with ExitStack() as stack:
        for number in range(count):
            work = stack.enter_context(TemporaryFile())
            pickle.dump(warm_ups[::-1][number::count], work)
            work.seek(0)
            command = [sys.executable, "-P", "-c", HELPER]
            helper = Popen(command, stdin=work, stdout=DEVNULL, stderr=DEVNULL, env=environment)
            stack.enter_context(helper)
            stack.callback(helper.kill)
        yield
