import pytest
from support import EOS, build, documents, manifest, reference, write
from support.stories import STORIES

from textprep.config.steps import CurationSettings
from textprep.errors import UsageError
from textprep.jobs.ray_steps import make_pass
from textprep.steps.base import Texts


def edit(text, **parameters):
    settings = CurationSettings(quality="refinedweb", thresholds={"refinedweb": parameters})
    [step] = make_pass(settings).steps
    edited, measures, _ = step.run(Texts([text.encode()]), None)
    return edited.each[0].decode(), measures["removed_words"][0]


@pytest.mark.parametrize(
    ("line", "left"),
    [
        *[("BREAKING NEWS today", None), ("СРОЧНЫЕ НОВОСТИ", None), ("Home", None)],
        *[("2024", None), ("3 likes", None), ("(1.2K Followers)", None), ("Read more...", None)],
        *[("Sign-in to go on", "to go on"), ("Two items in cart now", "Two now")],
        ("The mill is gone. READ more…", "The mill is gone."),
    ],
)
def test_a_line_is_removed_or_cut(line, left):
    lines = ["The first line.", left, "The last line."]
    assert edit(f"The first line.\n{line}\nThe last line.")[0] == "\n".join(filter(None, lines))


@pytest.mark.parametrize(
    "text",
    [
        *STORIES.values(),
        *("NASA and the ESA", "AB c", "12 34", "3 likes are few", "Please sign-in", "A b\n\nC d"),
        "Sign-in sheets lay on a table by the door of the hall",
        *("ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ", "ሰላም፡ለዓለም", "བོད་སྐད།", "ქართული ენა"),
    ],
)
def test_other_text_stays_whatever_its_script(text):
    assert edit(text) == (text, 0)


def test_line_ends_are_tidied_and_only_words_count():
    assert edit("Home \r\n\r\nOne two - three\r\n \r\n***\r\n") == ("One two - three", 0.25)


def test_each_edit_can_be_switched_off():
    text = "LOUD LINE\n2024\n3 likes\nSign-in here"
    off = {"max_uppercase": 1, "min_line_words": 0, "max_phrase_line_words": 0}
    assert edit(text, **off, remove_counters=False)[0] == text.replace("2024\n", "")
    assert edit(text, **off, remove_counters=False, remove_numbers=False) == (text, 0)
    with pytest.raises(ValueError, match="takes a share from 0 to 1"):
        edit(text, max_uppercase=False)


def test_a_page_that_loses_over_5_percent_goes(tmp_path, out):
    story = STORIES["en"]
    path = write(tmp_path / "a.jsonl", [f"Home\n{story}", f"Home\nA\nB\nC\n{story}", "* * *"])
    build(path, out, quality="refinedweb", pack="none")
    assert documents(out) == [[*reference()(story), EOS]]
    dropped = manifest(out)["ledger"]["documents"]["dropped"]
    assert dropped == {"refinedweb.max_removed_words": 1, "refinedweb.min_words": 1}


def test_conversations_are_refused(tmp_path, out):
    with pytest.raises(UsageError, match="removes lines"):
        build(write(tmp_path / "a.jsonl", ["a"]), out, quality="refinedweb", chat=True)
