"""A fault at one storage operation after another."""

import errno
import os
import shutil
from inspect import currentframe
from itertools import count
from traceback import walk_stack

import pytest

from support import snapshot
from textprep import TextprepError
from textprep.storage.local import LocalDisk

READS = [(LocalDisk, name) for name in ("status", "children", "read", "view", "opener")]
WRITES = [(LocalDisk, "staged"), (os, "fsync"), (os, "replace"), (os, "unlink")]


class Killed(BaseException):
    pass


def _with_fault(patch, operations, number, dies):
    """Operation `number` fails. If the process dies there, so does all that it does afterwards.

    Of the reads that one chain of calls makes in a loop, only the first counts.
    """
    calls, hit, chains = count(), [], set()

    def faulty(honest, is_read):
        def operation(*arguments, **keywords):
            if is_read:
                chain = frozenset((at.f_code, line) for at, line in walk_stack(currentframe()))
                if chain in chains:
                    return honest(*arguments, **keywords)
                chains.add(chain)
            if next(calls) == number or (hit and dies):
                hit.append(True)
                raise Killed if dies else OSError(errno.ENOSPC, "No space left on device")
            return honest(*arguments, **keywords)

        return operation

    for owner, name in operations:
        patch.setattr(owner, name, faulty(getattr(owner, name), (owner, name) in READS))
    return hit


def after_each_fault(start, out, action, dies):
    """Runs `action` on a copy of `start` in `out`, and yields the number of each fault it meets.

    It passes over a fault that leaves the folder as the one before did, as most failed reads do.
    """
    before = None
    for number in count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(start, out)
        with pytest.MonkeyPatch.context() as patch:
            hit = _with_fault(patch, WRITES if dies else READS + WRITES, number, dies)
            try:
                action()
            except (Killed, TextprepError) as error:
                assert hit and (dies or "No space" in str(error))
        if not hit:
            return
        if (state := (snapshot(out), sorted(out.rglob("*")))) != before:
            yield number
        before = state
