"""Epochs for each document, the count of copies, and a source's balance."""

import pytest
from support import build, manifest, settle, snapshot, texts, write
from support.records import curate, lines, stored
from support.scored import scored_corpus, times_written, tokens_of

import textprep
from textprep import TextprepError
from textprep.readers.unit_reader import UnitReader

BY_SCORE = "case when edu > 0.9 then 3 when edu > 0.4 then 1 else 0 end"


@pytest.fixture
def records(tmp_path, small_units):
    records = scored_corpus(tmp_path / "in", count=400)
    settle()
    return records


@pytest.fixture
def mix(records, tmp_path, out):
    def run(output=out, job={}, **source):  # noqa: B006
        return build(
            None, output, sources=[{"name": "web", "inputs": tmp_path / "in", **source}], **job
        )

    return run


@pytest.mark.parametrize("job", [{}, {"shuffle": True, "pack": "best-fit", "seq_len": 512}])
def test_each_document_has_the_epochs_that_its_fields_give(job, mix, records, out):
    summary = mix(epochs=BY_SCORE, job=job)
    expected = {p: 3 if r["edu"] > 0.9 else 1 for p, r in records.items() if r["edu"] > 0.4}
    assert times_written(out, source="web") == expected
    assert summary.ledger.documents.dropped == {"not_sampled": len(records) - len(expected)}
    [source] = summary.sources
    assert source.epochs == round(
        tokens_of(records, expected, 1) / tokens_of(records, list(records), 1), 4
    )
    textprep.verify(out)


def test_a_fraction_is_a_chance_and_validation_is_left_alone(mix, records, out):
    mix(epochs="case lang when 'en' then 1.25 else 0 end", job={"validation": 0.2})
    times, held_out = times_written(out, source="web"), times_written(out, "validation", "web")
    assert times.keys() == {p for p in records if records[p]["lang"] == "en"} - held_out.keys()
    assert {*times.values()} == {1, 2} and times.total() / len(times) == pytest.approx(
        1.25, abs=0.05
    )
    assert {*held_out.values()} == {1} and len({records[place]["lang"] for place in held_out}) == 3


def test_new_epochs_read_no_text_and_equal_a_fresh_build(mix, tmp_path, out, monkeypatch):
    job = {"steps": [{"quality": "gopher-repetition", "name": "q"}, {"near_dedup": True}]}
    amount = {"epochs": "least(copies + q.characters / 500, 4)"}
    mix(epochs=1, job=job)
    mix(tmp_path / "fresh", job | {"executor": "local"}, **amount)
    monkeypatch.delattr(UnitReader, "consume")
    mix(job=job, **amount)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_an_append_takes_an_expression(mix, records, tmp_path, out):
    (tmp_path / "in/2.jsonl").rename(tmp_path / "later")
    mix(epochs=BY_SCORE, job={"append": True})
    (tmp_path / "later").rename(tmp_path / "in/2.jsonl")
    [source] = mix(epochs=BY_SCORE, job={"append": True}).sources
    [fresh] = mix(tmp_path / "fresh", epochs=BY_SCORE).sources
    assert times_written(out) == times_written(tmp_path / "fresh")
    assert source.epochs == pytest.approx(fresh.epochs, abs=2e-4)


# Copies


@pytest.fixture
def copied(tmp_path, small_units):
    """Text number n stands n + 1 times, some with a word more."""
    originals = texts(4, words=400)
    originals = [
        text + " and so on," * 3 + "".join(texts(9, n + 1)) for n, text in enumerate(originals)
    ]
    for file in range(4):
        write(
            tmp_path / f"in/{file}.jsonl",
            [text + " more" * (file % 2) for text in originals[file:]],
        )
    return tmp_path / "in"


def test_copies_is_the_size_of_a_documents_cluster(copied, out):
    sources = [{"name": "web", "inputs": copied, "epochs": "copies"}]
    build(None, out, sources=sources, dedup=True, near_dedup=True)
    assert times_written(out, source="web") == {("0.jsonl", n): n for n in (1, 2, 3, 4)}
    with pytest.raises(TextprepError, match="count of near_dedup's copies needs all documents"):
        build(None, out, sources=sources, near_dedup=True, append=True)


def test_copies_reaches_later_steps_and_the_records(copied, out):
    named = {"near_dedup": True, "name": "size"}
    curate(copied, out, steps=[named, {"where": "size > 1 and copies < 4"}])
    assert [record["size"] for record in stored(out)] == [2, 3]
    curate(copied, out, steps=[named, {"apply": lambda record: {"twice": 2 * record["size"]}}])
    assert [record["twice"] for record in stored(out)] == [2, 4, 6, 8]
    curate(
        copied,
        out,
        steps=[{"near_dedup": True}, {"dedup_lines": 9}, {"where": "copies = 4"}],
        allow_shrink=True,
    )
    assert [list(record) for record in stored(out)] == [["text"]]  # only a name has it written


# Balance


def by_language(records, places):
    groups = {"en": {}, "de": {}, "sw": {}}
    for place in places:
        groups[records[place]["lang"]][place] = places[place]
    return {language: tokens_of(records, group, 1) for language, group in groups.items()}


def test_a_temperature_flattens_the_shares(mix, records, out, command):
    [source] = mix(epochs=1, balance="lang", temperature=3).sources
    sizes = by_language(records, dict.fromkeys(records, 1))
    written, total = by_language(records, times_written(out, source="web")), sum(sizes.values())
    for language, size in sizes.items():
        share = size ** (1 / 3) / sum(other ** (1 / 3) for other in sizes.values())
        assert written[language] / total == pytest.approx(share, abs=0.002)
    table = [(row.value, row.tokens_available, row.tokens_taken) for row in source.balance]
    assert table == [(language, sizes[language], written[language]) for language in sizes]
    assert f"epochs of {sizes['sw']:,} tokens" in command("inspect", out)


def test_max_epochs_is_unimax(mix, records, out):
    sizes = by_language(records, dict.fromkeys(records, 1))
    budget = 2 * sizes["sw"] + 3 * sizes["de"]
    mix(weight=1, balance="lang", max_epochs=2, job={"token_budget": budget})
    times = times_written(out, source="web")
    written = by_language(records, times)
    assert written["sw"] == 2 * sizes["sw"] and max(times.values()) == 2
    assert [written["de"], written["en"]] == pytest.approx([1.5 * sizes["de"]] * 2, rel=0.01)
    assert max(times[place] for place in times if records[place]["lang"] == "en") == 1
    with pytest.raises(TextprepError, match=r"too few for [\d,]+ in 2 epochs"):
        mix(
            weight=1,
            balance="lang",
            max_epochs=2,
            job={"token_budget": 2 * sum(sizes.values()) + 9},
        )


def test_the_detected_language_and_a_missing_value_are_balanced_too(tmp_path, out):
    english = "The river rose in the spring, and the people had to rebuild their mill number {}."
    german = "Im Frühling stieg der Fluss, und die Leute bauten ihre Mühle {} wieder auf."
    rows = [{"text": english.format(n)} for n in range(180)]
    rows += [{"text": german.format(n), "kind": "mill"} for n in range(20)]
    source = {"name": "web", "inputs": write(tmp_path / "a.jsonl", lines(rows)), "epochs": 1}
    for field, values in {
        "detected_language": ["en", "de"],
        "nullif(kind, null)": [None, "mill"],
    }.items():
        sources = [source | {"balance": field, "max_epochs": 10}]
        build(None, out, sources=sources, language="any")
        first, second = manifest(out)["sources"][0]["balance"]
        assert [first["value"], second["value"]] == values
        assert first["tokens_taken"] == pytest.approx(second["tokens_taken"], rel=0.02)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"epochs": "eduu * 2"}, "In the source 'web': epochs names the field 'eduu'"),
        ({"epochs": "case when edu"}, "epochs 'case when edu' cannot be used"),
        ({"epochs": "if(edu > 0, 'one', 'two')"}, "gives text, and not a number"),
        ({"epochs": -1}, "above 0 and at most 100"),
        ({"epochs": "edu", "weight": 1}, "either a weight or epochs"),
        ({"epochs": 1, "balance": "lang"}, "together with temperature or max_epochs"),
        ({"epochs": 1, "temperature": 2}, "together with temperature or max_epochs"),
        ({"epochs": 3, "balance": "lang", "max_epochs": 2}, "above its max_epochs"),
        ({"epochs": 1, "balance": "detected_language", "temperature": 2}, "'detected_language'"),
        ({"weight": 1, "job": {"token_budget": "1T"}}, "bytes, too few for 1,000,000,000,000"),
        ({"epochs": 1, "balance": "lang", "temperature": 2, "job": {"append": True}}, "a balance"),
    ],
)
def test_a_bad_setting_fails_before_the_work(source, message, mix, out):
    with pytest.raises(TextprepError, match=message):
        mix(**source)
    assert not list(out.glob(".textprep/segments/*"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"epochs": "case when edu > 0 then 1 end"}, r"web/0.jsonl, record \d+: .* no number"),
        ({"epochs": "edu"}, r"record \d+: epochs gives -0"),
        ({"epochs": "0 * edu"}, "none may be taken"),
        ({"epochs": 20, "balance": "lang", "temperature": 100}, "lang = 'sw' over 100 times"),
    ],
)
def test_what_only_the_documents_can_show_commits_nothing(source, message, mix, out):
    with pytest.raises(TextprepError, match=message):
        mix(**source)
    assert not (out / "manifest.json").exists()


def test_train_bpe_refuses_what_it_cannot_weigh(tmp_path, records, out):
    with pytest.raises(TextprepError, match="train-bpe weighs whole sources"):
        textprep.train_bpe(
            None, out, sources=[{"name": "a", "inputs": tmp_path / "in", "epochs": "edu"}]
        )
