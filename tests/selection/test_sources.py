"""What a source of a mix sets for itself, and reading it alone."""

import pickle
from collections import Counter

import numpy as np
import pytest
from support import EOS, build, documents, pieces, reference, shards, texts, write

import textprep
from textprep import TextprepError, open_dataset

TEXTS = {"web": texts(900, seed=1, words=15), "web-2": texts(300, seed=2, words=15)}


def mix(tmp_path, first, second):
    return [
        {"name": name, "inputs": write(tmp_path / f"{name}.jsonl", TEXTS[name]), **settings}
        for name, settings in zip(TEXTS, (first, second), strict=True)
    ]


def counts(out, split="train", of="first"):
    totals = Counter()
    for piece in pieces(out, split):
        totals[piece["file"].partition("/")[0]] += piece[of]
    return totals


def test_a_source_has_its_own_validation_and_min_tokens(tmp_path, out, dropped):
    sources = mix(tmp_path, {"epochs": 1, "min_tokens": 0}, {"epochs": 1, "validation": "50%"})
    assert (
        build(None, out, sources=sources, validation=0.1, min_tokens=30, shuffle=True).warnings
        == []
    )
    long = sum(len(reference()(text)) >= 30 for text in TEXTS["web-2"])
    held_out = counts(out, "validation")
    assert counts(out) + held_out == {"web": 900, "web-2": long}
    assert 0.07 < held_out["web"] / 900 < 0.13 and 0.4 < held_out["web-2"] / long < 0.6
    assert {drop["limit"] for drop in dropped(out)} == {30}

    sources[1] |= {"validation": 0, "min_tokens": 0}
    summary = build(None, out, sources=sources, validation=0.1, min_tokens=30, shuffle=True)
    assert (summary.units_tokenized, summary.warnings, counts(out)["web-2"]) == (0, [], 300)
    assert list(map(str, summary.changes.settings)) == [
        "web-2.validation from 0.5 to 0.0",
        "web-2.min_tokens from unset to 0",
    ]


def test_a_source_alone_can_ask_for_validation_in_every_job(tmp_path, out):
    sources = mix(tmp_path, {"epochs": 1}, {"epochs": 1, "validation": 0.2, "min_tokens": 1})
    build(None, out, sources=sources, validation_seed=3)
    assert counts(out, "validation").keys() == {"web-2"}
    curated = textprep.curate(None, tmp_path / "records", sources=sources, validation_seed=3)
    assert curated.splits["validation"].rows == counts(out, "validation").total()
    assert "does not apply the job file's min_tokens" in curated.warnings[0]


def test_a_copy_stays_where_its_original_is_too_short(tmp_path, out):
    file = write(tmp_path / "a.jsonl", ["short", "long " * 50])
    sources = [{"name": name, "inputs": file, "epochs": 1} for name in "ab"]
    sources[0]["min_tokens"] = 10
    build(None, out, sources=sources, dedup=True)
    assert [(piece["file"], piece["record"]) for piece in pieces(out)] == [
        ("a/a.jsonl", 2),
        ("b/a.jsonl", 1),
    ]


def test_a_source_with_no_validation_document_is_warned_of(tmp_path, out):
    sources = mix(tmp_path, {"epochs": 1}, {"epochs": 1, "validation": 1e-6})
    for _ in range(2):  # also when nothing is selected anew
        [warning] = build(None, out, sources=sources, validation=0.1, shuffle=True).warnings
        assert "'web-2' has no document in the validation split" in warning


@pytest.mark.parametrize(("weights", "whole"), [((1, 1), "web-2"), ((7, 0.3), "web")])
def test_weights_without_a_budget_take_all_that_repeats_nothing(weights, whole, tmp_path, out):
    sources = mix(tmp_path, *({"weight": weight} for weight in weights))
    summary = build(None, out, sources=sources, shuffle=True)
    tokens = counts(out, of="length")
    assert abs(tokens["web"] / tokens.total() - weights[0] / sum(weights)) < 0.005
    assert counts(out)[whole] == len(TEXTS[whole])
    assert (summary.ledger.documents.repeated, summary.warnings) == (0, [])


@pytest.mark.parametrize("limit", [3, 200])
def test_a_limit_scales_a_mix_down(limit, tmp_path, out):
    sources = mix(tmp_path, {"weight": 3}, {"weight": 1})
    summary = build(None, out, sources=sources, token_budget="10B", shuffle=True, limit=limit)
    tokens = counts(out, of="length")
    assert limit == 3 or abs(tokens["web"] / tokens.total() - 0.75) < 0.005
    assert (summary.ledger.documents.repeated, counts(out)["web"]) == (0, limit)
    [warning] = summary.warnings
    assert "scaled down from 10,000,000,000 tokens" in warning
    with pytest.raises(TextprepError, match="too few"):  # a limit that cuts nothing is none
        build(None, out, sources=sources, token_budget="10B", limit=5000)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "packing",
    [
        {"seq_len": 32},
        {"seq_len": 32, "pack": "best-fit", "overflow": "chop", "format": "parquet"},
        {"format": "megatron"},
    ],
)
def test_a_source_is_read_alone(packing, shuffle, tmp_path, out):
    sources = mix(tmp_path, {"epochs": 1}, {"epochs": 1})
    settings = {"limit": 120, "validation": 0.6, "shuffle": shuffle, "shard_size": "2kB"}
    build(None, out, sources=sources, **settings, **packing)
    assert len(shards(out, "validation")) > 2
    whole = open_dataset(out, "validation")
    for name, source_texts in TEXTS.items():
        data = pickle.loads(pickle.dumps(open_dataset(out, "validation", source=name)))
        expected = [
            document for document in whole.documents if document.file.startswith(f"{name}/")
        ]
        assert expected and len(data.documents) == len(expected)
        for found, document in zip(data.documents, expected, strict=True):
            assert found.ids.tolist() == [*reference()(source_texts[document.record - 1]), EOS]

        in_rows = []
        for number, row in enumerate(data.with_boundaries()):
            in_rows += row["input_ids"][row["document_ids"] >= 0].tolist()
            assert data.pieces(number) and (row["input_ids"][row["document_ids"] < 0] == EOS).all()
            for piece in data.pieces(number):
                ids = [*reference()(source_texts[piece.record - 1]), EOS][piece.offset :]
                assert (
                    data[number][piece.start : piece.end].tolist() == ids[: piece.end - piece.start]
                )
        assert len(in_rows) == sum(len(document.ids) for document in expected)
        windows = np.concatenate([inputs for inputs, _ in data.windows(8)])
        assert windows.tolist() == in_rows[: len(windows)] and len(in_rows) - len(windows) <= 8


def test_a_source_that_is_not_there_and_another_sources_state_are_refused(tmp_path, out, corpus):
    build(None, out, sources=mix(tmp_path, {"epochs": 1}, {"epochs": 1, "validation": 0.2}))
    assert len(open_dataset(out, "validation", source="web")) == 0
    state = open_dataset(out, source="web").sampler().state_dict()
    open_dataset(out, version=state["dataset"], source="web").sampler().load_state_dict(state)
    build(corpus, tmp_path / "plain")
    for message, attempt in {
        "rows of the source web": lambda: open_dataset(out).sampler().load_state_dict(state),
        "Did you mean 'web'": lambda: open_dataset(out, source="wbe"),
        "It is no mix": lambda: open_dataset(tmp_path / "plain", source="web"),
    }.items():
        with pytest.raises(TextprepError, match=message):
            attempt()


@pytest.mark.ray
def test_a_source_is_read_into_ray(tmp_path, out, on_ray):
    sources = mix(tmp_path, {"epochs": 1}, {"epochs": 1})
    build(None, out, sources=sources, pack="none", shard_size="20kB")
    rows = open_dataset(out, source="web-2").to_ray().take_all()
    expected = [[*reference()(text), EOS] for text in TEXTS["web-2"]]
    assert sorted(list(row["input_ids"]) for row in rows) == sorted(expected)


@pytest.mark.parametrize("shares", [(0, 0.5), (0.5, 0.1)])
def test_a_text_of_two_sources_is_in_one_split(shares, tmp_path, out):
    shared, later = texts(200), texts(100, seed=1)
    write(tmp_path / "a/0.jsonl", shared + later + shared[:20])
    write(tmp_path / "b/0.jsonl", shared[::-1] + texts(50, seed=2))
    sources = [
        {"name": name, "inputs": tmp_path / name, "epochs": 1, "validation": share}
        for name, share in zip("ab", shares, strict=True)
    ]

    def sides():
        return [set(map(tuple, documents(out, split))) for split in ("train", "validation")]

    assert build(None, out, sources=sources).ledger.documents.written == 570
    train, validation = sides()
    assert not train & validation and 100 < len(validation) < 175
    write(tmp_path / "b/1.jsonl", later)
    write(tmp_path / "a/1.jsonl", texts(50, seed=2))
    build(None, out, sources=sources, append=True)
    assert sides() == [train, validation]


def test_a_source_that_filters_have_emptied_is_named_with_the_reasons(corpus, out):
    emptied = {"where": "text not like 'Document 1.1%'", "min_tokens": 9999}
    sources = [
        {"name": "a", "inputs": corpus / "0.jsonl", "weight": 1},
        {"name": "b", "inputs": corpus / "1.jsonl", "weight": 1, **emptied},
    ]
    with pytest.raises(TextprepError, match=r"'b' has no document .*\(29 too_short, 11 where\)"):
        build(None, out, sources=sources)
