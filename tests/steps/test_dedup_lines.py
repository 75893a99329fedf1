"""`dedup_lines`, and `dedup_within` for each kind of dedup."""

import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, documents, manifest, reference, settle, snapshot, texts, write
from support.chats import assistant, user
from support.crawls import articles
from support.records import curate, lines, stored

import textprep
from textprep import TextprepError
from textprep.engine import exchange
from textprep.engine.gc import gc
from textprep.inspection.report import render
from textprep.passes import encoder, sources
from textprep.readers import documents as reading
from textprep.selection import copies


def without_common_lines(records, most, within=None):
    def keys(record):
        return [(record.get(within), line.strip()) for line in record["text"].split("\n")]

    counts = Counter(key for record in records for key in set(keys(record)) if key[1])
    edited = []
    for record in records:
        pairs = zip(record["text"].split("\n"), keys(record), strict=True)
        text = "\n".join(line for line, key in pairs if counts[key] <= most)
        edited += [text] if text.strip() or text == record["text"] else []
    return edited


LINES = st.sampled_from(["", " ", "\u00a0", "a", " a\r", "A", "b", "c c", "日本", "d\0"])
RECORDS = st.fixed_dictionaries(
    {
        "text": st.lists(LINES, min_size=1, max_size=6).map("\n".join).filter(bool),
        "crawl": st.sampled_from(["x", "y", None]),
    }
)


@settings(max_examples=25)
@given(st.lists(RECORDS, max_size=12), st.integers(1, 4), st.sampled_from([None, "crawl"]))
def test_it_equals_a_plain_count_wherever_the_work_is_cut(tmp_path_factory, records, most, within):
    folder, records = tmp_path_factory.mktemp("lines"), [*records, {"text": "z", "crawl": "x"}]
    for number in range(0, len(records), 5):
        write(folder / f"in/{number:02}.jsonl", lines(records[number : number + 5]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "SMALL_FILE_BYTES", 0)
        patch.setattr(reading, "BATCH_BYTES", 150)
        patch.setattr(encoder, "BLOCK_BYTES", 200)
        patch.setattr(copies, "BUCKET_DOCUMENTS", 60)
        patch.setattr(exchange, "FAN_OUT", 2)
        summary = curate(folder / "in", folder / "out", dedup_lines=most, dedup_within=within)
    expected = without_common_lines(records, most, within)
    assert [record["text"] for record in stored(folder / "out")] == expected
    assert summary.ledger.documents.dropped.get("repeated_lines", 0) == len(records) - len(expected)


FOOTER = "Write to ann@mail.org <script>today</script>"


@pytest.fixture
def site(tmp_path, small_units):
    """The footer stands in three documents of two files."""
    for name, with_footer in {"a": 2, "b": 1, "c": 0}.items():
        pages = articles(5, ord(name))
        pages[:with_footer] = [f"{text}\n{FOOTER}" for text in pages[:with_footer]]
        write(tmp_path / f"site/{name}.jsonl", pages)
    settle()
    return tmp_path / "site"


def test_only_the_units_in_which_a_text_changes_are_tokenized_again(site, out, tmp_path):
    def refresh(most=3):
        settle()
        summary = build(site, out, dedup_lines=most)
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        build(site, tmp_path / "fresh", dedup_lines=most)
        assert snapshot(out) == snapshot(tmp_path / "fresh")
        return summary.units_tokenized, summary.lines_removed

    assert refresh() == (3, 0)
    write(site / "d.jsonl", [f"{FOOTER}\nA fourth."])
    assert refresh() == (3, 4)  # all but c
    write(site / "e.jsonl", [f"A fifth.\n{FOOTER}"])
    assert refresh() == (1, 5)
    gc(str(out), None, keep_current=True)
    assert refresh(most=4) == (0, 5)
    (site / "e.jsonl").unlink()
    assert refresh(most=4) == (3, 0)
    gc(str(out), None, keep_current=False)
    assert refresh() == (4, 4)


def test_only_the_documents_that_earlier_steps_kept_count(tmp_path, out):
    pages = ["copied\nshared"] * 3 + ["other\nshared", "third\nshared", "shared"]
    summary = build(write(tmp_path / "a.jsonl", pages), out, dedup=True, dedup_lines=2, eos=False)
    assert documents(out) == list(map(reference(), ["copied", "other", "third"]))
    assert summary.ledger.documents.dropped == {"duplicate": 2, "repeated_lines": 1}
    textprep.verify(out)


def test_the_report_lists_the_commonest_lines_as_text(site, out):
    write(site / "d.jsonl", ["Home\nHome\nd", "e\n Home "])
    build(site, out, dedup_lines=1)
    masked = FOOTER.replace("ann@mail.org", "email@example.com")
    assert manifest(out)["breakdown"] == {
        "lines_removed": 6,
        "commonest_lines": [{"text": masked, "documents": 3}, {"text": "Home", "documents": 2}],
    }
    assert "email@example.com &lt;script&gt;today" in render(str(out))


def test_a_mix_counts_over_its_sources(tmp_path, out):
    write(tmp_path / "a.jsonl", lines([{"body": {"en": "a\nshared"}}]))
    write(tmp_path / "b.jsonl", ["shared\nb"])
    mix = [
        {"name": "a", "inputs": tmp_path / "a.jsonl", "epochs": 1, "text_field": "body.en"},
        {"name": "b", "inputs": tmp_path / "b.jsonl", "epochs": 1},
    ]
    build(None, out, sources=mix, dedup_lines=1, eos=False)
    assert documents(out) == list(map(reference(), "ab"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dedup_lines": 0}, "greater than 0"),
        ({"dedup_lines": 2, "append": True}, "dedup_lines needs all documents.*a refresh"),
        ({"dedup_lines": 2, "chat": True}, "would break up messages"),
        ({"dedup_within": "crawl"}, "has no effect without"),
        ({"dedup": True, "dedup_within": "crawl"}, "'crawl', which no record of the input has"),
        ({"dedup": True, "dedup_within": "text"}, "cannot be 'text'"),
    ],
)
def test_mistakes(settings, message, site, out):
    with pytest.raises(TextprepError, match=message):
        build(site, out, **settings)
    assert not (out / "manifest.json").exists()


LONG = texts(1, words=900)[0] + " ".join(map(str, range(300)))
KINDS = [{"dedup": True}, {"near_dedup": True}, {"dedup": True, "near_dedup": True}]


@pytest.mark.parametrize("kind", KINDS)
def test_copies_stay_where_their_groups_differ(kind, tmp_path, out, dropped):
    near = f"{LONG} and more"
    groups = [(LONG, 1), (LONG, 2), (LONG, "1"), (near, 2), (near, 3), (LONG, None)]
    records = [{"text": text, "meta": {"crawl": crawl}} for text, crawl in groups]
    file = write(tmp_path / "a.jsonl", lines([*records, {"text": LONG}]))
    build(file, out, dedup_within="meta.crawl", **kind)
    pairs = [(drop["record"], drop["duplicate_of"]["record"]) for drop in dropped(out)]
    assert pairs == ([(3, 1), (4, 2), (7, 6)] if "near_dedup" in kind else [(3, 1), (7, 6)])
    assert manifest(out)["settings"]["dedup_within"] == "meta.crawl"


@pytest.mark.parametrize("kind", KINDS[:2])
def test_an_append_compares_within_the_groups_too(kind, tmp_path, out):
    settings = {"append": True, "dedup_within": "crawl", **kind}
    write(tmp_path / "in/crawl=1/a.jsonl", [LONG])
    build(tmp_path / "in", out, **settings)
    write(tmp_path / "in/crawl=1/b.jsonl", [LONG, "new"])
    write(tmp_path / "in/crawl=2/a.jsonl", [LONG, LONG])
    assert build(tmp_path / "in", out, **settings).appended.documents.written == 2
    with pytest.raises(TextprepError, match="- dedup_within"):
        build(tmp_path / "in", out, append=True, **kind)


def test_each_step_may_have_its_own_group(tmp_path, out):
    for name in "ab":
        write(tmp_path / f"in/{name}.jsonl", ["x\nshared", "x\nshared", f"{name}\nshared"])
    steps = [{"dedup": True, "dedup_within": "_file"}, {"dedup_lines": 3}]
    curate(tmp_path / "in", out, steps=steps)
    assert [record["text"] for record in stored(out)] == ["x", "a", "x", "b"]
    assert manifest(out)["settings"]["steps"] == steps


def test_conversations_have_groups_too(tmp_path, out):
    records = [{"messages": [user("a"), assistant("b")], "set": name} for name in "xxy"]
    curate(
        write(tmp_path / "a.jsonl", lines(records)), out, chat=True, dedup=True, dedup_within="set"
    )
    assert [record["set"] for record in stored(out)] == ["x", "y"]
