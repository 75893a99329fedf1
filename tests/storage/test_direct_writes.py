import errno
import fcntl
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textprep import storage
from textprep.storage import local

PAGE = 4096


def refusing(descriptor, command, flags=0, real=fcntl.fcntl):
    if command == fcntl.F_SETFL and flags & local.DIRECT:
        raise OSError(errno.EINVAL, "no direct writes here")
    return real(descriptor, command, flags)


@pytest.fixture(scope="module")
def on_a_disk():
    """The usual temporary folder may be in memory, where a direct write need not be aligned."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.mark.parametrize("disk", ["usual", "refusing", "short writes"])
@given(sizes=st.lists(st.sampled_from([0, 1, 128, PAGE, 2 * PAGE, 2 * PAGE + 1, 9 * PAGE - 128])))
def test_a_durable_write_holds_its_buffers(disk, sizes, on_a_disk):
    buffers, path = list(map(os.urandom, sizes)), on_a_disk / "file"
    path.unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "CHUNK_BYTES", 2 * PAGE)
        if disk == "refusing":
            patch.setattr(fcntl, "fcntl", refusing)
        elif disk == "short writes":
            patch.setattr(os, "write", lambda to, data, real=os.write: real(to, data[:PAGE]))
        storage.write(str(path), buffers)
    assert path.read_bytes() == b"".join(buffers)
