import errno
import fcntl
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textprep import storage
from textprep.storage import direct

PAGE = 4096


def refusing(descriptor, command, flags=0, real=fcntl.fcntl):
    if command == fcntl.F_SETFL and flags & direct.DIRECT:
        raise OSError(errno.EINVAL, "no direct writes here")
    return real(descriptor, command, flags)


@pytest.mark.parametrize("disk", ["usual", "refusing", "short writes"])
@given(sizes=st.lists(st.sampled_from([0, 1, 128, PAGE, 2 * PAGE, 2 * PAGE + 1, 9 * PAGE - 128])))
def test_a_durable_write_holds_its_buffers(disk, sizes, tmp_path_factory):
    buffers, path = list(map(os.urandom, sizes)), tmp_path_factory.mktemp("disk") / "file"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct, "CHUNK_BYTES", 2 * PAGE)
        if disk == "refusing":
            patch.setattr(fcntl, "fcntl", refusing)
        elif disk == "short writes":
            patch.setattr(os, "write", lambda to, data, real=os.write: real(to, data[:PAGE]))
        storage.write(str(path), buffers)
    assert path.read_bytes() == b"".join(buffers)
