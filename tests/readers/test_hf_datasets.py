import datasets
import pytest
import tokenizers
from support import (
    EOS,
    build,
    cli,
    documents,
    jsonl,
    manifest,
    reference,
    small_tokenizer,
    texts,
    tokenizer_named,
    write,
)
from support.fake_hub import ANONYMOUS_QUOTA, TOKEN, fake_hub, sha

import textprep
from textprep import TextprepError

CARD = b"""---
configs:
- config_name: plain
  data_files:
  - {split: train, path: ["plain/z.jsonl", "plain/a.jsonl"]}
  - {split: test, path: "plain/held.jsonl"}
- config_name: other
  data_files:
  - {split: train, path: "other/*"}
---
"""


def expected(corpus):
    return [[*reference()(text), EOS] for text in corpus]


def test_a_hub_dataset_by_config_split_and_revision(tmp_path, out):
    names = ["plain/z.jsonl", "plain/a.jsonl", "plain/held.jsonl", "other/x.jsonl"]
    old = {"README.md": CARD} | {name: jsonl(texts(5, seed)) for seed, name in enumerate(names)}
    for name, data in tokenizer_named("gpt2").files.items():
        write(tmp_path / "gpt2" / name, data)
    with fake_hub("org/corpus", {"v1": old, "main": old | {names[0]: jsonl(["new"])}}) as hub:
        environment = hub.environment(tmp_path / "home")

        def run(*flags):
            common = ["--dataset", "org/corpus", "-o", out, "--tokenizer", tmp_path / "gpt2"]
            return cli("build", *common, *flags, env=environment)

        result = run("--dataset-config", "plain", "--revision", "v1", "--split", "all")
        assert result.returncode == 0, result.stderr
        assert documents(out) == expected(texts(5, 0) + texts(5, 1))
        assert documents(out, "test") == expected(texts(5, 2))
        assert manifest(out)["settings"]["revision"] == sha(b"v1")
        assert run("--dataset-config", "plain", "--allow-shrink").returncode == 0
        assert documents(out) == expected(["new", *texts(5, 1)])
        assert [path.name for path in out.glob("t*")].count("test") == 0
        result = run("--dataset-config", "nope")
        assert result.returncode == 2 and "plain" in result.stderr


@pytest.fixture
def build_from(tmp_path, out):
    tokenizer = small_tokenizer(tmp_path / "tokenizer")

    def run(hub, *flags, token=None):
        hub.reset_counts()
        common = ["--dataset", "org/corpus", "-o", out, "--tokenizer", tokenizer]
        environment = hub.environment(tmp_path / "home", token)
        return cli("build", *common, *flags, env=environment, cwd=tmp_path)

    return run


@pytest.mark.parametrize(("folders", "executor"), [(1, "inline"), (100, "local")])
def test_many_files_take_few_api_calls(folders, executor, build_from, out, monkeypatch):
    """Three pages of files, and an anonymous user's downloads for a window, at a tenth the size."""
    monkeypatch.setattr("support.fake_hub.PAGE", 100)
    monkeypatch.setitem(ANONYMOUS_QUOTA, "resolvers", 300)
    names = (f"data/{n % folders // 10}/{n % folders}/{n}.jsonl" for n in range(300))
    with fake_hub("org/corpus", {"main": {name: jsonl([name]) for name in names}}) as hub:
        result = build_from(hub, "--executor", executor)
        assert result.returncode == 0, result.stderr
        assert len(documents(out)) == 300
        assert hub.calls["api"] < 50 and hub.calls["resolvers"] < 350
        assert hub.calls["limited"]
        assert "Rate limited" in result.stderr
        assert build_from(hub).returncode == 0
        assert hub.calls["api"] + hub.calls["resolvers"] < 50


def test_a_429_or_503_for_any_of_the_libraries_requests_loses_nothing(build_from, tmp_path, out):
    """`datasets` would go on without the settings in a file that it cannot fetch."""
    settings = b"configs: [{config_name: default, data_files: wanted.jsonl}]"
    files = {"wanted.jsonl": jsonl(texts(2)), "other.jsonl": jsonl(texts(5))}
    failures = {
        "/api/datasets/org/corpus": (429, {"Retry-After": 0}),
        "/revision/": (429, {"Retry-After": 0}),
        "README.md": (503, {}),
        ".huggingface.yaml": (429, {"Retry-After": 0}),
    }

    def fail_once(request):
        part = next((part for part in failures if part in request.path), None)
        return part and (*failures.pop(part), b"")

    (tmp_path / "org/corpus").mkdir(parents=True)  # not what --dataset means
    with fake_hub("org/corpus", {"main": files | {".huggingface.yaml": settings}}) as hub:
        hub.interfere = fail_once
        result = build_from(hub)
    assert result.returncode == 0, result.stderr
    assert (result.stderr.count("Rate limited"), failures, len(documents(out))) == (3, {}, 2)


def test_a_gated_dataset_takes_one_try_and_says_how_to_log_in(build_from, out):
    files = {"README.md": b"Ask us.", "a.jsonl": jsonl(texts(2))}
    with fake_hub("org/corpus", {"main": files}, "gated") as hub:
        result = build_from(hub)
        assert (result.returncode, hub.calls["denied"]) == (2, 1)
        assert "is restricted" in result.stderr and "hf auth login" in result.stderr
        assert build_from(hub, token=TOKEN).returncode == 0
    assert len(documents(out)) == 2


def test_a_saved_dataset_is_its_listed_files_alone(tmp_path, out):
    train, test = (datasets.Dataset.from_dict({"text": texts(9, seed)}) for seed in (0, 1))
    datasets.DatasetDict(train=train, test=test).save_to_disk(
        tmp_path / "saved", num_shards={"train": 3}
    )
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "a cached copy"})
    build(tmp_path / "saved", out)
    assert documents(out) == expected(texts(9, 0))
    build(tmp_path / "saved/test", out)
    assert documents(out) == expected(texts(9, 1))
    with pytest.raises(TextprepError, match=r"no split 'validation'\. It has: train, test"):
        build(tmp_path / "saved", out, split="validation")


@pytest.mark.parametrize(
    "change",
    [
        lambda dataset: dataset,
        lambda dataset: dataset.shuffle(seed=1),
        lambda dataset: dataset.select(range(2, 7)),
        lambda dataset: dataset.remove_columns("text").rename_column("other", "text"),
        lambda dataset: datasets.concatenate_datasets([dataset, dataset]),
        lambda dataset: datasets.Dataset.from_dict(dataset.to_dict()),
    ],
)
def test_a_dataset_object_gives_the_rows_that_it_shows(change, tmp_path, out):
    columns = {"text": texts(9), "other": texts(9, seed=1)}
    datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / "saved", num_shards=2)
    dataset = change(datasets.load_from_disk(tmp_path / "saved"))
    build(dataset, out)
    assert documents(out) == expected(dataset["text"])
    assert build(dataset, out).units_tokenized == 0


WRAPPED_CARD = b"""---
configs:
- config_name: wrapped
  field: data
  encoding: latin-1
  data_files: [{split: train.clean, path: a.json}, {split: test.other, path: b.json}]
---
"""
TABLE_CARD = b"""---
configs:
- config_name: table
  sep: "|"
  quoting: 3
  na_values: []
  thousands: ","
  data_files: a.csv
---
"""


def test_a_card_says_how_files_are_read_and_may_have_dotted_splits(build_from, out, tmp_path):
    files = {
        "README.md": WRAPPED_CARD,
        "a.json": '{"data": [{"text": "café"}]}'.encode("latin-1"),
        "b.json": b'{"data": [{"text": "held out"}]}',
    }

    def texts_in(split):
        tokenizer = tokenizers.Tokenizer.from_file(str(out / "tokenizer/tokenizer.json"))
        return [tokenizer.decode(ids[:-1]) for ids in documents(out, split)]

    with fake_hub("org/corpus", {"main": files}) as hub:
        result = build_from(hub, "--dataset-config", "wrapped", "--split", "all")
        assert result.returncode == 0, result.stderr
        assert (texts_in("train.clean"), texts_in("test.other")) == (["café"], ["held out"])
        assert manifest(out)["settings"]["records_field"] == "data"
        textprep.verify(out)
    files = {"README.md": TABLE_CARD, "a.csv": b'id|text\n1|"a" b, c\n'}
    with fake_hub("org/corpus", {"v2": files}) as hub:
        result = build_from(hub, "--revision", "v2", "--allow-shrink")
        assert result.returncode == 0, result.stderr
        assert texts_in("train") == ['"a" b, c']
    files["README.md"] = TABLE_CARD.replace(b"[]", b'[missing]\n  comment: "#"')
    with fake_hub("org/corpus", {"v3": files}) as hub:
        result = build_from(hub, "--revision", "v3")
        assert result.returncode == 2 and "sets na_values, comment, which" in result.stderr
