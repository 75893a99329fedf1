import hashlib
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, build, cli, manifest, texts, write

import textprep


def reseal(out, data):
    """Make the hashes agree again, so that only the deeper checks can object."""
    shard = data["splits"]["train"]["shards"][0]
    for file in (shard, shard["index"]):
        content = (out / file["path"]).read_bytes()
        file.update(sha256=hashlib.sha256(content).hexdigest(), bytes=len(content))


def flip_a_byte(out, data, shard):
    content = bytearray((out / shard["path"]).read_bytes())
    content[200] ^= 1
    write(out / shard["path"], content)


def change_ids(change):
    def damage(out, data, shard):
        np.save(out / shard["path"], change(np.load(out / shard["path"])))
        reseal(out, data)

    return damage


def shift_the_index(out, data, shard):
    table = pq.read_table(out / shard["index"]["path"])
    starts = pa.array(np.maximum(table["start"].to_numpy() - 1, 0))
    pq.write_table(table.set_column(0, "start", starts), out / shard["index"]["path"])
    reseal(out, data)


DAMAGE = {
    "SHA-256": flip_a_byte,
    "missing": lambda out, data, shard: (out / shard["index"]["path"]).unlink(),
    "bytes where": lambda out, data, shard: write(out / shard["path"], b"cut"),
    "shape": change_ids(lambda ids: ids[:-1]),
    ".npy file disagrees": change_ids(lambda ids: ids.reshape(-1, 32)),
    "60000 is outside the vocabulary": change_ids(lambda ids: np.where(ids == 13, 60000, ids)),
    "neither in its index nor padding": change_ids(lambda ids: np.where(ids == 50256, 1, ids)),
    "index has a piece that crosses rows": shift_the_index,
    "does not balance": lambda out, data, shard: data["ledger"]["documents"].update(read=1),
    "padding ids": lambda out, data, shard: data["ledger"].update(padding=1),
    "totals of train": lambda out, data, shard: data["splits"]["train"].update(rows=1),
    "train/old.npy: a stray": lambda out, data, shard: write(out / "train/old.npy", b""),
    "tokenizer.json is missing or changed": lambda out, *_: write(
        out / "tokenizer/tokenizer.json", b"{}"
    ),
    "README.md": lambda out, data, shard: (out / "README.md").unlink(),
    "not a valid dataset manifest": lambda out, data, shard: shard.update(path="../outside.npy"),
    "`layout` belongs to the kind": lambda out, data, shard: data.pop("layout"),
    "`fields` belongs to the kind records": lambda out, data, shard: data.update(fields={}),
    "lacks its counts of tokens": lambda out, data, shard: data.update(
        sources=[{"name": "a", "settings": {}, "documents_read": 0, "text_bytes": 0}]
    ),
    "Upgrade textprep": lambda out, data, shard: data.update(format_version=99),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    build(write(folder / "in.jsonl", texts(200)), folder / "out", pack="pad", seq_len=64)
    textprep.verify(folder / "out")
    return folder / "out"


@pytest.mark.parametrize("message", DAMAGE)
def test_verify_names_what_is_wrong(message, whole, out):
    shutil.copytree(whole, out)
    data = manifest(out)
    DAMAGE[message](out, data, data["splits"]["train"]["shards"][0])
    (out / "manifest.json").write_text(json.dumps(data))
    with pytest.raises(textprep.TextprepError, match=message):
        textprep.verify(out)


def test_a_trained_tokenizer_is_held_to_its_manifest(out):
    shutil.copytree(ROOT / "tests/compat/v1/bpe", out)
    textprep.verify(out)
    (out / "tokenizer.json").write_bytes((out / "tokenizer.json").read_bytes()[::-1])
    (out / "tokenizer_merges.txt").unlink()
    with pytest.raises(textprep.TextprepError, match=r"(?s)SHA-256.*txt: missing.*train-bpe"):
        textprep.verify(out)
    write(out / "manifest.json", json.dumps(manifest(out) | {"files": []}).encode())
    with pytest.raises(textprep.TextprepError, match="not a valid tokenizer manifest"):
        textprep.verify(out)


def test_warnings_come_after_the_verdict(out):
    shutil.copytree(ROOT / "tests/compat/v1/words", out)
    write(out / "notes.txt", b"")
    one_stream = ["sh", "-c", '"$@" 2>&1', "sh"]
    verdict, warning = cli("verify", out, prefix=one_stream).stdout.splitlines()
    assert "is whole: a tokenizer of" in verdict
    assert warning.startswith("warning: ") and "notes.txt" in warning
