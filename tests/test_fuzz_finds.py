import pytest
from support import ROOT
from support.fuzz_targets import TARGETS

from textprep import TextprepError


@pytest.mark.parametrize(
    "find", sorted(ROOT.glob("tests/fuzz_finds/*")), ids=lambda path: path.name
)
@pytest.mark.parametrize("unit_bytes", [1 << 20, 200])
def test_a_find_gets_one_of_our_errors(find, unit_bytes, tmp_path, small_units, monkeypatch):
    monkeypatch.setattr("textprep.passes.sources.UNIT_BYTES", unit_bytes)
    target, _ = TARGETS[find.name.partition("-")[0]]
    with pytest.raises(TextprepError):
        target(find.read_bytes(), tmp_path)
