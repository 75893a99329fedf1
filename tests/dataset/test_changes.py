"""Which of a job's steps count as changed."""

import pytest
from msgspec.structs import replace
from support import ROOT

from textprep.dataset.changes import changed_settings
from textprep.dataset.manifest import load_manifest

LANGUAGE, DEDUP = {"language": ["en"]}, {"dedup": True}


def quality(min_words):
    return {"quality": "gopher", "thresholds": {"gopher.min_words": min_words}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([quality(5)], [dict(reversed(quality(5).items()))], []),
        ([quality(5), DEDUP], [LANGUAGE, quality(5), DEDUP], [("steps[0]", None, LANGUAGE)]),
        ([LANGUAGE, DEDUP, quality(5)], [LANGUAGE, quality(5)], [("steps[1]", DEDUP, None)]),
        ([DEDUP], [LANGUAGE], [("steps[0]", DEDUP, LANGUAGE)]),
        ([DEDUP], [DEDUP | {"name": "a"}], [("steps[0].name", None, "a")]),
        (
            [DEDUP, quality(5)],
            [DEDUP, quality(9)],
            [("steps[1].thresholds.gopher.min_words", 5, 9)],
        ),
    ],
)
def test_a_changed_step_is_one_change(before, after, expected):
    stored = load_manifest(str(ROOT / "tests/compat/v1/npy"))
    old, new = (replace(stored, settings={"steps": steps}) for steps in (before, after))
    found = [(change.name, change.before, change.after) for change in changed_settings(old, new)]
    assert found == expected
