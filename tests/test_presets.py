import json

import pytest
from support import NEOX, build, data_file, manifest, pieces, reference, vectors, write
from support.plain_cleaning import plain_wikitext

import textprep
from textprep import TextprepError
from textprep.engine import exchange
from textprep.selection import grouping

VECTORS = vectors("presets")


@pytest.mark.vectors
@pytest.mark.parametrize("case", VECTORS["cases"] + VECTORS["corrected"])
def test_case_vectors(case, tmp_path):
    def load():
        return textprep.load_preset(
            case["preset"],
            case["split"],
            mode=case["mode"],
            max_length=case["max_length"],
            files=write(tmp_path / "rows.jsonl", case["texts"]),
            tokenizer=NEOX if case["preset"] == "dclm" else None,
            cache_dir=tmp_path / "cache",
        )

    if case["output"] == "error":
        with pytest.raises(TextprepError):
            load()
    else:
        assert load().to_dict() == case["output"]


@pytest.mark.vectors
@pytest.mark.parametrize("entry", VECTORS["holdout"], ids=lambda entry: entry["n"])
def test_holdout_vectors(entry, tmp_path, out, small_units, monkeypatch):
    monkeypatch.setattr(grouping, "LEAST_BUCKET_BYTES", 1)
    monkeypatch.setattr(exchange, "FAN_OUT", 2)
    dropped = set(range(3, entry["n"], 7))  # they still have their place in the permutation
    lines = [json.dumps({"text": "" if n in dropped else "x", "n": n}) for n in range(entry["n"])]
    write(tmp_path / "in/a.jsonl", "\n\n".join(lines[:20]).encode())
    write(tmp_path / "in/b.jsonl", "\n".join(lines[20:]).encode())
    build(tmp_path / "in", out, holdout=0.02, id_field="n", pack="none", shard_size=1000)
    textprep.verify(out)
    for split in ("train", "validation"):
        rows = [int(piece["id"]) for piece in pieces(out, split)]
        assert rows == [row for row in entry[split] if row not in dropped]


def test_wikitext2_on_the_real_text(tmp_path, out, command):
    folder = data_file("wikitext-2")
    command("build", "--preset", "wikitext2", folder, "-o", out, "--executor", "inline")
    textprep.verify(out)
    lines = (folder / "valid.txt").read_text().splitlines(keepends=True)
    right = [ids for line in lines if 50 <= len(ids := reference()(plain_wikitext(line))) <= 1024]
    assert list(manifest(out)["splits"]) == ["validation", "test"]
    assert manifest(out)["splits"]["validation"]["rows"] == len(right) > 1000
    dataset = textprep.load_preset("wikitext2", "validation", files=folder, cache_dir=tmp_path)
    assert dataset.to_dict() == {"input_ids": [ids + [50257] * (1024 - len(ids)) for ids in right]}


def test_torch_rows_decode_without_padding(tmp_path):
    torch = pytest.importorskip("torch")
    file = write(tmp_path / "a.jsonl", ["A [MASK] b<|endoftext|>"])
    options = {"mode": "split", "max_length": 9, "files": file, "cache_dir": tmp_path / "cache"}
    rows = textprep.load_preset("wikitext2", torch=True, **options)[:]["input_ids"]
    assert rows.dtype == torch.int64 and rows[0, 2] == 50258
    assert textprep.masked_decode(rows) == ["A [MASK] b<|endoftext|>"]


@pytest.mark.parametrize(
    "options", [{"name": "wikitext"}, {"split": "test"}, {"mode": "cut"}, {"tokenizer": "./nope"}]
)
def test_unknown_names_are_errors(options, corpus, tmp_path):
    with pytest.raises(TextprepError, match=next(iter(options.values())).strip("./")):
        textprep.load_preset(**{"name": "openwebtext"} | options, files=corpus, cache_dir=tmp_path)
