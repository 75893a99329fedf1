import pytest
from support import ROOT
from support.fuzz_targets import TARGETS

from textprep import TextprepError


@pytest.mark.parametrize(
    "find", sorted(ROOT.glob("tests/fuzz_finds/*")), ids=lambda path: path.name
)
@pytest.mark.parametrize("part_bytes", [1 << 20, 200])
def test_a_find_gets_one_of_our_errors(find, part_bytes, tmp_path, small_units, monkeypatch):
    monkeypatch.setattr("textprep.pipeline.plan.PART_BYTES", part_bytes)
    target, _ = TARGETS[find.name.partition("-")[0]]
    with pytest.raises(TextprepError):
        target(find.read_bytes(), tmp_path)
