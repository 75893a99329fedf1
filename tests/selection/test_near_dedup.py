import html
import random
import shutil
from functools import wraps

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, documents, manifest, pieces, settle, small_tokenizer, snapshot, write
from support import plain_overlaps as plain
from support.plain_overlaps import edited, jaccard, made_up

import textprep
from textprep.arrays import Ragged
from textprep.engine import exchange
from textprep.errors import UsageError
from textprep.inspection.report import render
from textprep.passes import encoder
from textprep.selection import copies
from textprep.steps.near_dedup import search
from textprep.steps.near_dedup.signatures import Banding, signatures_of

pytestmark = pytest.mark.usefixtures("small_units")
PAGE = " ".join(made_up(300, "page"))


def near(inputs, output, **settings):
    return build(inputs, output, near_dedup=True, pack="none", **settings)


def pairs(folder):
    """Each dropped copy's place, with its original's."""
    files = manifest(folder).get("dropped", [])
    rows = [row for file in files for row in pq.read_table(folder / file["path"]).to_pylist()]
    return {
        (row["file"], row["record"]): (row["duplicate_file"], row["duplicate_record"])
        for row in rows
        if row["duplicate_file"]
    }


def kept(folder, split="train"):
    return [(piece["file"], piece["record"]) for piece in pieces(folder, split)]


def with_tiny_spans(patch, documents):
    """Every exchange has several levels, and a task's survivors soon fill its memory."""
    patch.setattr(search, "MOST_DOCUMENTS", documents)
    patch.setattr(exchange, "FAN_OUT", 4)
    patch.setattr(exchange, "TASK_BYTES", 3000)
    patch.setattr(copies, "BUCKET_DOCUMENTS", 20)
    patch.setattr(search, "MOST_HELD_COPIES", 3)


def revisions(count, seed, step=2):
    """Each has a few words less at its start than the one before, and a few more at its end."""
    words = made_up(100 + step * count, seed)
    return [" ".join(words[at : at + 100]) for at in range(0, step * count, step)]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return small_tokenizer(tmp_path_factory.mktemp("bpe"))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    span=st.sampled_from([3, 7, 20, 1000]),
    threshold=st.sampled_from([0.5, 0.8, 0.9, 1]),
)
def test_the_result_is_that_of_reading_from_front_to_back(
    seed, span, threshold, tokenizer, tmp_path_factory
):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("case")
    corpus = [text for chain in range(3) for text in revisions(rng.randint(1, 16), chain, step=4)]
    corpus += [*rng.choices(corpus, k=3), "ok", "ok", "!", "?", *revisions(3, "apart", step=99)]
    rng.shuffle(corpus)
    places = [(f"{n // 12}.jsonl", n % 12 + 1) for n in range(len(corpus))]
    for start in range(0, len(corpus), 12):
        write(folder / "in" / places[start][0], corpus[start : start + 12])
    with pytest.MonkeyPatch.context() as patch:
        with_tiny_spans(patch, span)
        near(folder / "in", folder / "out", near_threshold=threshold, tokenizer=tokenizer)
    signatures = signatures_of(Ragged.of_bytes([text.encode() for text in corpus]))
    expected = enumerate(plain.originals(signatures, Banding.at(threshold)))
    assert pairs(folder / "out") == {places[n]: places[to] for n, to in expected if to is not None}


def test_planted_edits_go_or_stay_as_their_jaccard_similarity_says(tmp_path, out, monkeypatch):
    monkeypatch.undo()  # for units of the usual size
    rng, pages = random.Random(0), [page for page in plain.web_pages() if len(page) > 1000]
    write(tmp_path / "in/a.jsonl", pages)
    close, far = [], []
    for share in (0.008, 0.085):
        planted = [edited(page, share, rng) for page in pages]
        write(tmp_path / f"in/b{share}.jsonl", planted)
        for record, pair in enumerate(zip(pages, planted, strict=True), 1):
            close += [(f"b{share}.jsonl", record)] * (jaccard(*pair) >= 0.9)
            far += [(f"b{share}.jsonl", record)] * (jaccard(*pair) <= 0.6)
    near(tmp_path / "in", out)
    gone = pairs(out)
    assert min(len(close), len(far)) > 200
    assert sum(place in gone for place in close) >= 0.99 * len(close)
    assert sum(place in gone for place in far) <= 0.005 * len(far)


def test_a_chain_of_small_edits_keeps_a_document_like_each_of_them(tmp_path, out, monkeypatch):
    with_tiny_spans(monkeypatch, 40)
    chain = revisions(300, "chain")
    near(write(tmp_path / "a.jsonl", chain), out)
    assert 30 < len(kept(out)) < 80
    for (_, record), original in pairs(out).items():
        assert original in kept(out) and original[1] < record
        assert jaccard(chain[record - 1], chain[original[1] - 1]) > 0.7


def test_pages_that_share_only_a_header_and_a_footer_stay(tmp_path, out, monkeypatch):
    monkeypatch.undo()
    header, footer = made_up(200, "header"), made_up(200, "footer")
    pages = [" ".join(header + made_up(130, seed) + footer) for seed in range(600)]
    assert 0.58 < jaccard(*pages[:2]) < 0.62
    rng = random.Random(0)
    near(write(tmp_path / "a.jsonl", pages + [edited(page, 0.004, rng) for page in pages]), out)
    assert pairs(out) == {("a.jsonl", 600 + n): ("a.jsonl", n) for n in range(1, 601)}


def test_short_and_wordless_texts_match_only_their_equals(tmp_path, out):
    texts = ["Thank you", "thank you!", "one two three four", "one two three five", "🙂", "🙁"]
    texts += ["!" * 300, "!" * 301, " ", "\n", "\0", "\0\0"]
    near(write(tmp_path / "a.jsonl", texts * 2), out)
    assert pairs(out) == {("a.jsonl", 12 + n): ("a.jsonl", n) for n in range(1, 13)}


def test_chinese_and_japanese_copies_go(tmp_path, out):
    rng, kanji, kana = random.Random(0), range(0x4E00, 0x5400), range(0x3041, 0x3094)
    texts = [
        "".join(map(chr, rng.choices(script, k=600)))
        for script in (kanji, [*kanji[:80], *kana]) * 2
    ]
    planted = [f"{text[:200]}，新{text[202:]}。" for text in texts]
    near(write(tmp_path / "a.jsonl", texts + planted), out)
    assert pairs(out) == {("a.jsonl", 4 + n): ("a.jsonl", n) for n in range(1, 5)}


def without_shouting(record):
    return None if record["text"].isupper() else record["text"]


@pytest.mark.parametrize(
    ("first", "filters"),
    [
        (PAGE.upper(), {"apply": without_shouting}),
        (PAGE.replace(" ", "\n"), {"quality": "fineweb", "thresholds": "fineweb.max_newlines=1"}),
        (PAGE[:-200], {"min_tokens": 2100}),
    ],
    ids=["apply", "quality", "min_tokens"],
)
def test_a_document_that_a_filter_drops_is_never_the_survivor(first, filters, tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [first, f"{PAGE} one.", f"{PAGE} two."])
    near(corpus, out)
    assert kept(out) == [("a.jsonl", 1)]
    near(corpus, out, **filters)
    assert (kept(out), pairs(out)) == ([("a.jsonl", 2)], {("a.jsonl", 3): ("a.jsonl", 2)})


def test_beside_dedup_every_original_still_stays(tmp_path, out, dropped):
    corpus = write(tmp_path / "a.jsonl", [PAGE, f"{PAGE} more", f"{PAGE} more", PAGE])
    assert near(corpus, out, dedup=True).ledger.documents.dropped == {
        "duplicate": 1,
        "near_duplicate": 2,
    }
    assert [drop["duplicate_of"] for drop in dropped(out)] == [{"file": "a.jsonl", "record": 1}] * 3
    assert dropped(out)[-1]["detail"] == "the same text as a.jsonl:1"


@pytest.mark.parametrize("searches", [(True, False), (False, True)])
def test_dedup_does_not_reuse_its_verdicts_when_near_dedup_comes_or_goes(searches, tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [PAGE, f"{PAGE} more", f"{PAGE} more", PAGE])
    for folder, near_dedup in (
        (out, searches[0]),
        (out, searches[1]),
        (tmp_path / "new", searches[1]),
    ):
        build(corpus, folder, dedup=True, near_dedup=near_dedup, pack="none", allow_shrink=True)
    assert snapshot(out) == snapshot(tmp_path / "new")


def test_copies_are_found_across_splits_and_sources(tmp_path, out):
    write(tmp_path / "in/train.jsonl", [PAGE])
    write(tmp_path / "in/test.jsonl", [f"{PAGE} more", "another text"])
    near(tmp_path / "in", out, split="all")
    assert pairs(out) == {("test.jsonl", 1): ("train.jsonl", 1)}
    sources = [
        {"name": n, "inputs": tmp_path / f"in/{n}.jsonl", "epochs": 2} for n in ("train", "test")
    ]
    near(None, tmp_path / "mix", sources=sources)
    assert pairs(tmp_path / "mix") == {("test/test.jsonl", 1): ("train/train.jsonl", 1)}


@pytest.fixture
def chains(tmp_path):
    for number in range(4):
        write(
            tmp_path / f"in/{number}.jsonl", [*revisions(20, "one", step=5)[number::4], str(number)]
        )
    settle()
    return tmp_path / "in"


def test_only_what_changed_is_signed(chains, out, tmp_path):
    build(chains, out, pack="none")
    summary = near(chains, out)
    assert (summary.units_tokenized, summary.units_measured) == (0, 4)
    stricter = near(chains, out, near_threshold=0.6)
    assert stricter.units_measured == 0
    assert stricter.ledger.documents.written < summary.ledger.documents.written
    write(chains / "1.jsonl", revisions(5, "one"))
    (chains / "0.jsonl").unlink()
    assert near(chains, out).units_measured == 1
    near(chains, tmp_path / "fresh")
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_lost_scratch_files_are_made_again(chains, out, tmp_path, monkeypatch):
    with_tiny_spans(monkeypatch, 5)
    near(chains, tmp_path / "undisturbed")
    honest, losses = search._name_clusters, [True]

    def after_a_loss(ctx, *arguments):
        if losses and losses.pop():
            shutil.rmtree(ctx.cache.path(ctx.cache.scratch))
        return honest(ctx, *arguments)

    monkeypatch.setattr(search, "_name_clusters", after_a_loss)
    near(chains, out)
    assert not losses and snapshot(out) == snapshot(tmp_path / "undisturbed")


def test_copies_of_one_page_cost_the_exchange_a_few_rows(tmp_path, out, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(search, "MOST_DOCUMENTS", 500)
    linked, honest = [], search.adopt

    @wraps(honest)
    def counted(cache, task):
        linked.extend(bundle.size.documents for bundle in task.rows)
        return honest(cache, task)

    monkeypatch.setattr(search, "adopt", counted)
    near(write(tmp_path / "a.jsonl", [f"{PAGE[:900]} {n}" for n in range(2000)]), out)
    assert kept(out) == [("a.jsonl", 1)] and 0 < sum(linked) < 20


def test_curate_keeps_the_documents_that_build_keeps(chains, out, tmp_path):
    near(chains, out)
    textprep.curate(chains, tmp_path / "kept", near_dedup=True, executor="inline")
    assert pairs(tmp_path / "kept") == pairs(out) != {}
    build(tmp_path / "kept", tmp_path / "again", pack="none")
    assert documents(tmp_path / "again") == documents(out)


def test_a_pool_gives_the_inline_bytes(chains, out, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MOST_DOCUMENTS", 12)  # the driver alone cuts the spans
    item = write(tmp_path / "items.jsonl", [" ".join(made_up(120, "one")[108:120])])
    both = {"near_dedup": True, "decontaminate": item, "shuffle": True}
    dropped = build(chains, tmp_path / "inline", **both).ledger.documents.dropped
    assert dropped.keys() == {"near_duplicate", "contaminated"}
    assert build(chains, out, executor="local", workers=1, **both).executor == "local"
    assert snapshot(out) == snapshot(tmp_path / "inline")


def test_blocks_may_be_cut_anywhere(chains, out, tmp_path, monkeypatch):
    near(chains, tmp_path / "whole")
    monkeypatch.setattr("textprep.readers.documents.BATCH_BYTES", 2000)
    monkeypatch.setattr("textprep.passes.unit_task.MOST_HELD_MEASURE_BYTES", 700)
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(search, "MOST_BLOCKS", 2)
    near(chains, out)
    assert pairs(out) == pairs(tmp_path / "whole")


def test_a_pair_is_shown_side_by_side(tmp_path, out, inspect, dropped):
    near(
        write(tmp_path / "a.jsonl", [f"<b>First</b> {PAGE}", f"Second {PAGE}", "x"]),
        out,
        min_tokens=2,
    )
    [copy] = dropped(out, "--reason", "near-duplicate")
    assert 0.95 < copy["value"] <= 1 and copy["detail"].endswith("% the same as a.jsonl:1")
    said = inspect(out, "--dropped")
    assert said.index("| Second") < said.index("The document that stays") < said.index("| <b>First")
    page = render(str(out))
    assert page.index("<b>too_short") < page.index("<b>near_duplicate")
    assert page.index("Second w") < page.index(html.escape("<b>First</b>"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"near_threshold": 0.9}, "no effect without near_dedup"),
        ({"near_dedup": True, "near_threshold": 0.3}, "near_threshold cannot be 0.3"),
        ({"near_dedup": True, "near_threshold": 80}, "near_threshold cannot be 80"),
    ],
)
def test_a_threshold_that_cannot_work_is_refused(settings, message, corpus, out):
    with pytest.raises(UsageError, match=message):
        build(corpus, out, **settings)


@pytest.mark.parametrize("threshold", [n / 100 for n in range(50, 100, 7)])
def test_the_bands_follow_the_threshold(threshold):
    banding = Banding.at(threshold)
    assert 1 - (1 - threshold**banding.width) ** banding.bands > 0.94
    assert 1 - (1 - (threshold / 2) ** banding.width) ** banding.bands < 0.2
