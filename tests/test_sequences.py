import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, snapshot

from textprep import TextprepError, sequences
from textprep.engine import memo
from textprep.sequences import SpilledList


@given(st.lists(st.tuples(st.integers(0, 30), st.binary(max_size=20))), st.integers(1, 60))
def test_a_spilled_list_holds_what_a_plain_one_does(changes, held_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequences, "MOST_HELD_BYTES", held_bytes)
        plain, spilled = [], SpilledList(bytes)
        for index, item in changes:
            index = min(index, len(plain))
            plain[index : index + 1] = [item]
            spilled[index] = item
            assert spilled[index] == item
        assert list(spilled) == plain and spilled[2:-1] == plain[2:-1]


def test_a_driver_that_holds_nothing_gives_the_same_bytes(
    corpus, out, tmp_path, small_units, monkeypatch
):
    settings = {"dedup": True, "shuffle": True, "validation": 0.2, "shard_size": "20kB"}
    build(corpus, tmp_path / "held", **settings)
    monkeypatch.setattr(sequences, "MOST_HELD_BYTES", 1)
    monkeypatch.setattr(memo, "FILE_ENTRIES", 3)
    build(corpus, out, **settings)
    assert snapshot(out) == snapshot(tmp_path / "held")

    files = sorted((out / ".textprep/memo").iterdir())
    summary = build(corpus, out, **settings)
    assert (summary.units_tokenized, summary.shards_written) == (0, 0)
    assert len(files) > 3 and sorted((out / ".textprep/memo").iterdir()) == files


def test_a_full_temporary_folder_is_one_message(corpus, out, monkeypatch):
    monkeypatch.setattr(sequences, "MOST_HELD_BYTES", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(TextprepError, match=r"No space left.*set TMPDIR"):
        build(corpus, out)
