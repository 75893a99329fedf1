"""What earlier releases stored still opens, verifies and refreshes. Never regenerate it."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, build, documents, manifest, texts, tokenizer_named, write
from support.public_names import facts

import textprep
from textprep.dataset.manifest import parse_manifest, to_json
from textprep.evaluation import load_samples

FORMATS = ["npy", "parquet", "megatron", "nanotron", "llmc", "bin"]
OLD_DEFAULTS = {"keep_delimiter": False}
# The changelog has the upgrade step for each.
CHANGED_DEFAULTS = ("bos=False", "keep_delimiter=False", "where=None")


def broken_promises(folder):
    promised = (folder / "public_names.txt").read_text().splitlines()
    assert len(promised) > 500
    return {fact for fact in set(promised) - set(facts()) if not fact.endswith(CHANGED_DEFAULTS)}


@pytest.fixture(params=["v1"])
def stored(request, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/compat" / request.param, tmp_path / "stored")
    monkeypatch.chdir(folder)
    return folder


def all_rows(folder):
    splits = (textprep.open_dataset(folder, split) for split in ("train", "validation"))
    return [[dataset[row].tolist() for row in range(len(dataset))] for dataset in splits]


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_opens_verifies_and_refreshes(format, stored):
    textprep.verify(format)
    before = all_rows(format)
    assert all(before)
    assert build("job.toml", format, format=format, **OLD_DEFAULTS).changes.unchanged == 2
    assert all_rows(format) == before
    write(stored / "corpus/c.jsonl", texts(3, seed=2))
    assert build("job.toml", format, format=format).changes.added == ["c.jsonl"]
    textprep.verify(format)


def test_a_datasets_id_never_changes(stored):
    assert textprep.open_dataset("npy").version == "v57759e64b0b"


def test_a_dataset_is_appended_to_and_its_sampler_goes_on(stored):
    before, saved = all_rows("npy"), json.loads((stored / "sampler.json").read_text())
    write(stored / "corpus/c.jsonl", texts(9, seed=2))
    with pytest.raises(textprep.TextprepError, match=r"kept no hashes.*Build it once more"):
        build("job.toml", "npy", append=True)
    new = (stored / "corpus/c.jsonl").rename(stored / "c.jsonl")
    build("job.toml", "npy", **OLD_DEFAULTS)
    old = (stored / "corpus/a.jsonl").rename(stored / "a.jsonl")
    write(stored / "corpus/c.jsonl", old.read_bytes() + new.read_bytes())
    assert build("job.toml", "npy", append=True).appended.documents.written == 9
    textprep.verify("npy")
    assert [rows[: len(old)] for old, rows in zip(before, all_rows("npy"), strict=True)] == before

    sampler = (dataset := textprep.open_dataset("npy")).sampler(seed=1)
    sampler.load_state_dict(saved["state"])
    left = saved["rest"][: -len(before[0])]  # of the first of its two epochs
    assert sorted(sampler) == sorted(left) + list(range(len(before[0]), len(dataset)))


def test_a_stored_series_keeps_its_pin_its_sampler_and_its_hashes(stored, monkeypatch):
    shutil.copytree(stored, stored.with_name("v1"))  # for its tokenizer
    folder = shutil.copytree(ROOT / "tests/compat/v1-appended", stored.with_name("series"))
    monkeypatch.chdir(folder)
    textprep.verify("data")
    assert len(textprep.open_dataset("data", version="run-1").documents) == 3
    saved = json.loads((folder / "sampler.json").read_text())
    sampler = textprep.open_dataset("data").sampler(seed=1)
    sampler.load_state_dict(saved["state"])
    assert list(sampler) == saved["rest"]

    old = [json.loads(line)["text"] for line in (folder / "crawl/0.jsonl").read_text().splitlines()]
    (folder / "crawl/0.jsonl").unlink()
    write(folder / "crawl/2.jsonl", [old[0], f"{old[1]} more", "new"])
    added = build("job.toml", "data").appended.documents
    assert (added.written, added.dropped) == (1, {"duplicate": 1, "near_duplicate": 1})


@pytest.fixture
def hashed_ids(stored, monkeypatch):
    """It was refreshed, and then appended to with --dedup, which hashed its stored ids."""
    shutil.copytree(stored / "bpe", stored.with_name("v1") / "bpe")
    folder = shutil.copytree(ROOT / "tests/compat/v1-hashed-ids", stored.with_name("series"))
    monkeypatch.chdir(folder)
    return folder


def test_a_retired_version_opens_and_verifies_until_gc(hashed_ids, command):
    textprep.verify("data")
    assert textprep.open_dataset("data").version == "v76b90182260"
    retired = textprep.open_dataset("data", version=2)
    assert retired.version == "v965c3605780"
    text = tokenizer_named(f"{hashed_ids}/data/tokenizer").decode(retired.documents[1].ids[:-1])
    assert text == "Nobody kept it."
    assert "is whole" in command("verify", "data", "--version", retired.version)
    assert retired.version in command("gc", "data")
    assert not (hashed_ids / "data/retired").exists()
    textprep.verify("data")


def test_stored_hashes_of_ids_still_find_their_documents(hashed_ids):
    assert manifest(hashed_ids / "data")["hashes_of"] == "ids"
    write(hashed_ids / "crawl/2.jsonl", ["The mill stood by the river.", "Nobody rebuilt it.", "a"])
    added = build("job.toml", "data", append=True, dedup=True).appended.documents
    assert (added.written, added.dropped) == (1, {"duplicate": 2})
    textprep.verify("data")


def test_every_stored_manifest_encodes_to_the_same_bytes():
    """A version's id is a hash of them."""
    stored = [path.read_bytes() for path in ROOT.glob("tests/compat/**/manifest.json")]
    datasets = [data for data in stored if json.loads(data)["kind"] != "tokenizer"]
    assert {json.loads(data)["kind"] for data in datasets} == {"tokens", "evaluation", "records"}
    assert [to_json(parse_manifest(data, "")) for data in datasets] == datasets


def test_the_tokenizers_load_and_train_again_to_the_same(stored):
    text = json.loads((stored / "corpus/a.jsonl").read_text().splitlines()[0])["text"]
    ids = textprep.BPETokenizer.load("bpe").encode(text)
    textprep.train_bpe("corpus", "bpe", vocab_size=280)
    assert textprep.BPETokenizer.load("bpe").encode(text) == ids and max(ids) >= 262
    words = textprep.WordTokenizer.load("words")
    assert words.decode(words.encode(text)) == text
    assert textprep.train_words("corpus", "words").changes.unchanged == 2
    assert textprep.WordTokenizer.load("words").vocabulary == words.vocabulary


def test_a_sentinel_tokenizer_loads_and_builds(stored):
    ranks = tokenizer_named("cl100k_base").files["tokenizer.tiktoken"]
    write(stored / "sentinel/cl100k_base.tiktoken", ranks)  # OpenAI's, so not kept here
    expected = [ord("a") - ord("!") + 4, 305, 2]
    assert textprep.SentinelTokenizer.from_pretrained("sentinel").encode("a<sen001>") == expected
    corpus = write(stored / "one.jsonl", ["a<sen001>"])
    build(corpus, "built", tokenizer="sentinel", special_tokens="parse")
    assert documents(stored / "built") == [expected]


def test_a_sampler_resumes(stored):
    saved = json.loads((stored / "sampler.json").read_text())
    sampler = textprep.open_dataset("npy").sampler(seed=1, epochs=2)
    sampler.load_state_dict(saved["state"])
    assert list(sampler) == saved["rest"]


def test_every_public_name_argument_flag_and_default_is_still_there(stored):
    assert broken_promises(stored) == set()


def test_evaluation_samples_open_and_refresh(stored):
    textprep.verify("samples")
    before = load_samples("samples")[0]
    assert before["label"] == 1
    tokens = {"tokenizer": "bpe", "mask_token": 3, "sop_token": 5}
    summary = textprep.eval_samples("multiple-choice", "questions.jsonl", "samples", **tokens)
    assert summary.changes.unchanged == 1
    textprep.verify("samples")
    np.testing.assert_equal(load_samples("samples")[0], before)


def test_a_filtered_dataset_keeps_its_lists_its_tokenizer_and_its_job(
    tmp_path, monkeypatch, dropped
):
    """It has a SentencePiece model, thresholds, a benchmark, a mix and kept delimiters."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/compat/v1-filtered", tmp_path / "stored"))
    textprep.verify("data")
    reasons = [drop["reason"] for drop in dropped("data")]
    assert sorted(reasons) == ["contaminated", "gopher.min_words", "rejected", "where"]
    before = textprep.open_dataset("data")
    assert before.documents[0].file == "pages/pages.jsonl"
    assert build("job.toml", "data").version == before.version


@pytest.fixture
def second(stored, monkeypatch):
    """What has format_version 2. It uses the tokenizer and the corpus of version 1."""
    shutil.copytree(stored, stored.with_name("v1"))
    folder = shutil.copytree(ROOT / "tests/compat/v2", stored.with_name("v2"))
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("format", ["npy", "parquet", "bin"])
def test_a_chat_dataset_opens_verifies_and_refreshes(format, second):
    textprep.verify(format)
    dataset, tokenizer = textprep.open_dataset(format), tokenizer_named(f"{second}/npy/tokenizer")
    trained = [row["input_ids"][row["loss_mask"]] for row in dataset.with_boundaries()]
    answers = tokenizer.decode(np.concatenate(trained)).split("<|end|>")
    assert sorted(map(str.strip, answers)) == ["", "5", "Hello", "The Nile", "Yes"]
    stored = manifest(second / format)
    assert not build("job.toml", format, format=format, pack="best-fit").warnings
    # The length limit now sees the copy too, which changes its histogram and nothing else.
    assert manifest(second / format) | {"filters": None} == stored | {"filters": None}


def test_a_chat_datasets_hashes_still_find_its_conversations(second):
    record = {
        "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    }
    new = {"prompt": "A lake?", "completion": "Baikal"}
    write(second / "chats/b.jsonl", f"{json.dumps(record)}\n{json.dumps(new)}".encode())
    added = build("job.toml", "npy", pack="best-fit", append=True).appended.documents
    assert (added.written, added.dropped) == (1, {"duplicate": 1})


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_curated_records_verify_refresh_and_build(format, second):
    folder = f"records-{format}"
    textprep.verify(folder)
    assert build(folder, "built", tokenizer="../v1/bpe").ledger.documents.written == 12
    refreshed = textprep.curate("../v1/corpus", folder, format=format, dedup=True)
    assert refreshed.changes.unchanged == 2


def test_the_public_names_of_the_second_release_are_still_there(second):
    assert broken_promises(second) == set()


def test_a_data_loaders_state_resumes(second):
    saved = json.loads((second / "sampler_loop.json").read_text())
    loop = iter(textprep.open_dataset("../v1/npy").sampler(seed=1))
    loop.load_state_dict(saved["state"])
    assert list(loop) == saved["rest"]


@pytest.fixture
def third(second, monkeypatch):
    """What has format_version 3, and what came with it. It uses files of both earlier ones."""
    folder = shutil.copytree(ROOT / "tests/compat/v3", second.with_name("v3"))
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("name", ["pairs", "labelled", "each", "repositories", "phases"])
def test_the_third_versions_datasets_verify_and_refresh(name, third):
    textprep.verify(name)
    folders = [path.parent for path in (third / name).glob("**/manifest.json")]
    before = list(map(manifest, folders))
    build(f"{name}.toml", name)
    assert before and list(map(manifest, folders)) == before


def test_stored_preferences_open_resume_and_take_appends(third):
    pairs, decode = (
        textprep.open_dataset("pairs"),
        tokenizer_named(f"{third}/pairs/tokenizer").decode,
    )
    row, bad = pairs[0], textprep.open_dataset("labelled")[1]
    assert (decode(row["chosen_ids"]), row["margin"]) == ("The Nile<|end|>\n", 2)
    assert (decode(bad["completion_ids"]), bad["label"]) == ("Baikal<|end|>\n", False)
    saved, sampler = (
        json.loads((third / "sampler.json").read_text()),
        pairs.sampler(seed=1, epochs=2),
    )
    sampler.load_state_dict(saved["state"])
    assert list(sampler) == saved["rest"]

    more = [{"prompt": "2 + 3?", "chosen": a, "rejected": b} for a, b in ("56", "65")]
    write(third / "more.jsonl", "\n".join(map(json.dumps, more)).encode())
    added = build(["pairs.toml", "more.jsonl"], "pairs", append=True).appended.documents
    assert (added.written, added.dropped) == (1, {"duplicate": 1})
    assert manifest(third / "pairs")["preferences"]["contradicting"] == 2
    textprep.verify("records")
    assert build(["pairs.toml", "records"], "built").ledger.documents.written == 3


def test_stored_repositories_trace_their_files(third):
    rows = textprep.open_dataset("repositories")
    assert [document.id for document in rows.documents] == ["mill", "river"]
    assert [piece.record for row in range(len(rows)) for piece in rows.pieces(row)] == [3, 1, 2]


def test_a_newer_format_is_refused_and_left_alone(stored):
    newer = json.dumps(manifest(stored / "npy") | {"format_version": 4, "layout": "unknown"})
    write(stored / "npy/manifest.json", newer.encode())
    for use in (textprep.verify, textprep.open_dataset, lambda out: build("job.toml", out)):
        with pytest.raises(textprep.TextprepError, match=r"format_version 4.*Upgrade textprep"):
            use("npy")
    assert (stored / "npy/manifest.json").read_text() == newer
