"""`--quality` in a build: its order, what a change redoes, and texts of unusual shape."""

import re

import pytest
from support import EOS, ROOT, build, documents, manifest, reference, snapshot, write

from textprep.config.rules import PARAMETERS, RULES
from textprep.errors import DataError
from textprep.steps.quality.rule_sets import measure
from textprep.steps.quality.text import PaddedTexts

STORY = """The mill stood by the river for a hundred years.
Farmers came with their carts from every village around it.
One spring the water rose higher than anyone could remember.
Both wheels were torn away during that single night.
Nobody had the money to build such a thing again, and so the place fell quiet."""
MENU = "Home\nAbout\nContact\nShop\nBasket\nLogin\nSearch\nHelp\nNews\nJobs\nPress\nBlog\n"


def dropped(out):
    return manifest(out)["ledger"]["documents"]["dropped"]


def measures_of(rule_set, text):
    _, measures = measure(rule_set, PaddedTexts([text.encode()]), **PARAMETERS.get(rule_set, {}))
    return {name: column[0] for name, column in measures.items()}


def test_later_rules_and_the_tokens_see_c4s_edit(tmp_path, out):
    path = write(tmp_path / "a.jsonl", [STORY, MENU + STORY.replace("years.", "years.[12]")])
    build(path, out, quality=["c4", "fineweb"], pack="none")
    assert documents(out) == [[*reference()(STORY), EOS]] * 2
    build(path, out, quality=["fineweb", "c4"], pack="none")
    assert dropped(out) == {"fineweb.max_short_lines": 1}


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        ([], "no_tokens"),
        (["gopher"], "gopher.min_words"),
        (["gopher-repetition"], "gopher-repetition.min_characters"),
        (["fineweb"], "fineweb.min_lines"),
    ],
)
def test_a_text_that_c4_empties_is_accounted_for(later, reason, tmp_path, out):
    path = write(tmp_path / "a.jsonl", [MENU, STORY])
    build(path, out, quality=["c4", *later], thresholds="c4.min_sentences=false")
    assert dropped(out) == {reason: 1}


def test_only_a_parameter_reads_the_text_again(tmp_path, out, monkeypatch):
    path = write(
        tmp_path / "a.jsonl",
        [
            STORY,
            STORY + "\nIt ends {here}.",
            "A single sentence, however long it may be, is not enough for a page.",
        ],
    )
    rules = {"quality": ["c4", "fineweb"]}
    build(path, out, **rules)
    assert dropped(out) == {"c4.max_brace_lines": 1, "c4.min_sentences": 1}

    looser = {"c4": {"max_brace_lines": False, "min_sentences": 1}}
    with monkeypatch.context() as patch:
        patch.delattr(PaddedTexts, "__init__")  # so that no rule set can run
        build(path, out, **rules, thresholds=looser)
    assert not dropped(out)
    build(path, tmp_path / "fresh", **rules, thresholds=looser)
    assert snapshot(out) == snapshot(tmp_path / "fresh")
    in_force = manifest(out)["settings"]["thresholds"]
    assert (in_force["c4.max_brace_lines"], in_force["fineweb.max_newlines"]) == (False, 0.3)

    longer = looser | {"fineweb": {"short_line_length": 60}}
    assert build(path, out, **rules, thresholds=longer).units_tokenized == 0
    assert dropped(out) == {"fineweb.max_short_lines": 2}
    assert build(path, out, **rules, thresholds="c4.min_line_words=4").units_tokenized == 1


def test_a_threshold_of_zero_is_a_limit(tmp_path, out):
    path = write(tmp_path / "a.jsonl", [STORY, STORY + " #mill"])
    for limit, expected in (0, {"gopher.max_hashes": 1}), (False, {}):
        build(path, out, quality="gopher", thresholds={"gopher.max_hashes": limit})
        assert dropped(out) == expected


def test_a_million_equal_lines():
    text = "The same line.\n" * 1_000_000
    measures = measures_of("gopher-repetition", text)
    assert measures["lines"] == 999_999 / 1_000_001  # the last line is empty
    assert measures["top_2grams"] == len("The same") * 1_000_000 / len(text)
    assert measures["repeated_8grams"] == len("Thesameline.") * 999_998 / len(text)
    assert measures_of("fineweb", text)["line_characters"] == 0.999_999
    assert measures_of("c4", text)["sentences"] == 1_000_000


@pytest.mark.parametrize(("repeated", "words"), [("語", 1), ("a.", 1), (".", 0), ("[1", 1_000_000)])
def test_text_without_spaces(repeated, words):
    text = repeated * 1_000_000
    assert measures_of("gopher", text)["words"] == words
    assert measures_of("gopher-repetition", text)["characters"] == len(text)
    assert measures_of("c4", text)["sentences"] == 0


def test_a_batch_beyond_32_bits_is_refused(monkeypatch):
    monkeypatch.setattr("textprep.steps.quality.text.MOST_BYTES", 10)
    with pytest.raises(DataError, match="4 GB"):
        measures_of("gopher", STORY)


def test_the_manual_has_every_default():
    sections = re.split(r"^#+ ", (ROOT / "docs/filters.md").read_text(), flags=re.MULTILINE)
    for rule_set, rules in RULES.items():
        [section] = [part for part in sections if part.startswith(f"`{rule_set}`")]
        defaults = {name: rule.default for name, rule in rules.items()}
        defaults |= PARAMETERS.get(rule_set, {})
        listed = {}
        for names, values in re.findall(r"^\| (`.+?`) \| (.+?) \|", section, re.MULTILINE):
            listed.update(zip(re.findall(r"\w+", names), values.split(", "), strict=True))
        assert listed == {name: str(value).lower() for name, value in defaults.items()}
