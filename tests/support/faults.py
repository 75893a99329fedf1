"""A fault at one storage operation after another."""

import errno
import os
import shutil
from itertools import count

import pytest

from support import snapshot
from textprep import TextprepError
from textprep.storage.local import LocalDisk

READS = [(LocalDisk, name) for name in ("status", "children", "read", "view", "opener")]
WRITES = [(LocalDisk, "staged"), (os, "fsync"), (os, "replace"), (os, "unlink")]


class Killed(BaseException):
    pass


def _with_fault(patch, operations, number, dies):
    """Operation `number` fails. If the process dies there, so does all that it does afterwards."""
    calls, hit = count(), []

    def faulty(honest):
        def operation(*arguments, **keywords):
            if next(calls) == number or (hit and dies):
                hit.append(True)
                raise Killed if dies else OSError(errno.ENOSPC, "No space left on device")
            return honest(*arguments, **keywords)

        return operation

    for owner, name in operations:
        patch.setattr(owner, name, faulty(getattr(owner, name)))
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
