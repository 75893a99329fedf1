import os

import datasets
import pytest
from support import (
    EOS,
    build,
    cli,
    documents,
    jsonl,
    manifest,
    reference,
    texts,
    tokenizer_named,
    write,
)
from support.fake_hub import fake_hub, sha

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
    with fake_hub("org/corpus", {"v1": old, "main": old | {names[0]: jsonl(["new"])}}) as endpoint:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "home")}

        def run(*flags):
            common = ["--dataset", "org/corpus", "-o", out, "--tokenizer", tmp_path / "gpt2"]
            return cli("build", *common, *flags, env=environment)

        result = run("--dataset-config", "plain", "--revision", "v1", "--split", "all")
        assert result.returncode == 0, result.stderr
        assert documents(out) == expected(texts(5, 0) + texts(5, 1))
        assert documents(out, "test") == expected(texts(5, 2))
        assert manifest(out)["settings"]["revision"] == sha(b"v1")
        assert (
            run("--dataset-config", "plain", "--executor", "ray", "--allow-shrink").returncode == 0
        )
        assert documents(out) == expected(["new", *texts(5, 1)])
        assert [path.name for path in out.glob("t*")].count("test") == 0
        result = run("--dataset-config", "nope")
        assert result.returncode == 2 and "plain" in result.stderr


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
