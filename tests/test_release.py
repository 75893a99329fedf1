"""The release itself builds datasets, and today's code takes them over, caches and all."""

import gzip
import json
import shutil
from itertools import product

import pytest
from support import ROOT, build, cli, manifest, snapshot, texts, write
from support.release import run_with_release, unpack_release

import textprep

TOKENIZER = ROOT / "tests/compat/v1/bpe"
COMMON = {"tokenizer": TOKENIZER, "shard_size": "700kB", "id_field": "id"}
START = {"bos": True, "bos_token": "<|endoftext|>"}
FORMATS = ["npy", "parquet", "megatron", "nanotron", "llmc", "bin"]
PACKINGS = ["concat", "best-fit", "pad", "none"]


def mix(first, second, third):
    """The three sources' amounts."""
    amounts = {"a": first, "b": second, "c": third}
    return [{"name": name, "inputs": f"corpus/{name}*", **own} for name, own in amounts.items()]


SELECTIONS = {
    "plain": {},
    "dedup": {"dedup": True},
    "shuffle": {"shuffle": True, "seed": 3},
    "mix": {"sources": mix({"epochs": 1}, {"epochs": 0.7}, {"epochs": 0.5})},
    "all": {
        "sources": mix({"weight": 2}, {"weight": 1}, {"epochs": 1}),
        "token_budget": "450k",
        "dedup": True,
        "shuffle": True,
        "validation": 0.1,
    },
}
REPEATS = mix({"epochs": 1}, {"epochs": 2.5}, {"epochs": 2})
UNCHANGED = {
    f"{format}-{pack}-{selection}": {"format": format, "pack": pack, **SELECTIONS[selection]}
    | (START if format == "llmc" else {})
    for format, pack, selection in product(FORMATS, PACKINGS, SELECTIONS)
} | {
    "chop": {"pack": "best-fit", "overflow": "chop", "seq_len": 256, **START},
    "lengths": {"pack": "pad", "overflow": "drop", "seq_len": 900, "min_tokens": 90, "dedup": True},
    "validation": {"validation": 0.3, "shard_size": "200kB"},
    "mostly-validation": {"validation": 0.55, "dedup": True},
    "little-validation": {"validation": 0.01, "format": "llmc", **START},
    "holdout": {"holdout": 0.1, "min_tokens": 90},
    "repeats": {"sources": REPEATS},
    "shuffled-repeats": {"sources": REPEATS, "shuffle": True, "pack": "pad"},
    "limit": {"limit": 700},
}
# The release wrote tiny shards for the first, and put copies in one row for the second.
CORRECTED = {
    "thin-sample": {"sources": mix(*[{"epochs": 0.05}] * 3)},
    "copies-in-a-row": {"sources": REPEATS, "pack": "best-fit", "seq_len": 8192, "shuffle": True},
}
CASES = UNCHANGED | CORRECTED
SAMPLES = {"tokenizer": TOKENIZER, "mask_token": 3, "sop_token": 5, "max_seq_length": 512}


def write_corpus(folder):
    """Each file is large enough to be a unit, and repeats some texts of the one before."""
    for seed, name in enumerate(["a0", "a1", "b0", "b1", "c0"]):
        own = texts(500, seed) + texts(100, seed - 1) + texts(5, seed)
        records = [{"id": f"{name}/{number}", "text": text} for number, text in enumerate(own)]
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        assert len(data) > 256 << 10
        write(folder / f"{name}.jsonl", data)


def inputs_of(name):
    return None if "sources" in CASES[name] else "corpus"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = unpack_release(tmp_path_factory.mktemp("release"))
    write_corpus(folder / "corpus")
    jobs = [("build", [inputs_of(name), name], COMMON | own) for name, own in CASES.items()]
    jobs.append(("eval_samples", ["language-model", "corpus/a0.jsonl", "samples"], SAMPLES))
    jobs.append(("train_bpe", ["corpus", "bpe"], {"vocab_size": 300}))
    jobs.append(("train_words", ["corpus", "words"], {}))
    run_with_release(folder, jobs)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _in_the_releases_folder(released, monkeypatch):
    monkeypatch.chdir(released)


def refresh(name, output=None):
    return build(inputs_of(name), output or name, **COMMON | CASES[name], keep_delimiter=False)


def assert_opens_and_resumes(folder):
    textprep.verify(folder)
    saved = json.loads(folder.with_name(f"{folder.name}.sampler.json").read_text())
    dataset = textprep.open_dataset(folder)
    sampler = dataset.sampler(seed=1)
    sampler.load_state_dict(saved["state"])
    assert list(sampler) == saved["rest"]
    assert len(dataset[saved["rest"][0]])


def as_the_release_wrote(folder):
    """Every published file, but for the lists of drops and the hashes, which it did not write."""
    later = "dropped", "hashes"
    files = {name: data for name, data in snapshot(folder).items() if not name.startswith(later)}
    listed = manifest(folder)
    for key in (*later, "filters"):  # the last names a file in dropped/
        listed.pop(key, None)
    if listed["layout"]["bos_id"] is not None:  # it did not save which token that is
        del files["tokenizer/tokenizer_config.json"], listed["tokenizer"]["files"]
    return files | {"manifest.json": json.dumps(listed)}


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_refresh_keeps_every_byte_of_the_releases_dataset(name, released):
    before = as_the_release_wrote(released / name)
    assert_opens_and_resumes(released / name)
    summary = refresh(name)
    assert as_the_release_wrote(released / name) == before
    assert not any("sampler" in warning for warning in summary.warnings)
    assert_opens_and_resumes(released / name)


@pytest.mark.parametrize("name", ["npy-best-fit-all", "holdout"])
def test_a_build_with_no_old_cache_gives_the_releases_bytes(name, released, out):
    refresh(name, out)
    assert as_the_release_wrote(out) == as_the_release_wrote(released / name)


@pytest.mark.parametrize("name", ["npy-best-fit-shuffle", "llmc-none-plain"])
def test_the_releases_dataset_takes_appends_and_knows_its_documents(name, released, tmp_path):
    out = shutil.copytree(released / name, tmp_path / "out")
    job = COMMON | CASES[name] | {"append": True}
    records = (released / "corpus/a1.jsonl").read_bytes()
    write(tmp_path / "in/new.jsonl", b'{"id": "new", "text": "A new one"}\n')
    assert build(tmp_path / "in", out, **job).appended.documents.written == 1
    write(tmp_path / "in/a1.jsonl.gz", gzip.compress(records))
    with pytest.raises(textprep.TextprepError, match="has 605 of those 605"):
        build(tmp_path / "in", out, **job)
    textprep.verify(out)


@pytest.mark.parametrize("name", CORRECTED)
def test_a_refresh_says_where_a_correction_changes_the_shards(name, released):
    assert_opens_and_resumes(released / name)
    before = manifest(released / name)
    assert any("sampler" in warning for warning in refresh(name).warnings)
    after = manifest(released / name)
    assert after["splits"] != before["splits"]
    for account in ("documents", "tokens"):
        assert after["ledger"][account] == before["ledger"][account]
    textprep.verify(name)
    assert not any("sampler" in warning for warning in refresh(name).warnings)


def test_the_other_jobs_keep_the_releases_bytes(released):
    before = [snapshot(released / name) for name in ("samples", "bpe", "words")]
    here = {"executor": "inline"}
    textprep.eval_samples("language-model", "corpus/a0.jsonl", "samples", **SAMPLES, **here)
    textprep.train_bpe("corpus", "bpe", vocab_size=300, **here)
    textprep.train_words("corpus", "words", **here)
    assert [snapshot(released / name) for name in ("samples", "bpe", "words")] == before


def test_gc_frees_the_releases_cache(released, out):
    shutil.copytree(released / "npy-concat-plain", out)
    assert cli("gc", out).returncode == 0
    assert list(out.glob(".textprep/segments/*")) == []
    textprep.verify(out)
