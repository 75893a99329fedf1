import pytest
from fuzz_targets import TARGETS
from support import ROOT

from textprep import TextprepError


@pytest.mark.parametrize("find", sorted(ROOT.glob("tests/fuzz_finds/*")), ids=lambda path: path.name)
def test_a_find_gets_one_of_our_errors(find, tmp_path):
    target, _ = TARGETS[find.name.partition("-")[0]]
    with pytest.raises(TextprepError):
        target(find.read_bytes(), tmp_path)
