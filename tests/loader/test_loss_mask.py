"""The loader gives back the loss mask that a chat build stored."""

import json
import pickle
import runpy

import fsspec
import numpy as np
import pytest
from support import EOS, ROOT, build, reference, shards, texts, write

from textprep import TextprepError, open_dataset
from textprep.dataset import formats
from textprep.loader.stored import ReadPattern

TEMPLATE = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:\n{% endif %}"
QUESTIONS, ANSWERS, PLAIN = texts(30, words=3), texts(30, 1, words=3), texts(20, 2, words=3)
PACKINGS = {"best-fit": {"seq_len": 128}, "none": {}}


def built(folder, pack="best-fit", **settings):
    """A mix of conversations and plain texts."""
    conversations = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(QUESTIONS, ANSWERS, strict=True)
    ]
    lines = "".join(json.dumps({"messages": turns}) + "\n" for turns in conversations)
    sources = [
        {"name": "chat", "inputs": write(folder / "chat.jsonl", lines.encode()), "chat": True},
        {"name": "plain", "inputs": write(folder / "plain.jsonl", PLAIN)},
    ]
    build(
        None,
        folder / "out",
        sources=[source | {"epochs": 1} for source in sources],
        chat_template=write(folder / "template.jinja", TEMPLATE.encode()),
        pack=pack,
        shard_size="2kB",
        **PACKINGS[pack] | settings,
    )
    return folder / "out"


def assert_masks_are_right(data, document_count):
    """A conversation's targets are its answer and the end token. A text's are all its tokens."""
    seen = 0
    for number, row in enumerate(pickle.loads(pickle.dumps(data.with_boundaries()))):
        expected = np.zeros(len(row["input_ids"]), bool)
        for start, end, _, file, record, _ in data.pieces(number):
            seen += 1
            if file.startswith("chat/"):
                targets = [*reference()(ANSWERS[record - 1]), EOS]
                start = end - len(targets)
                assert row["input_ids"][start:end].tolist() == targets
            expected[start:end] = True
        np.testing.assert_array_equal(row["loss_mask"], expected, strict=True)
    assert seen == document_count


@pytest.mark.parametrize("pack", PACKINGS)
@pytest.mark.parametrize("name", ["npy", "bin", "parquet"])
def test_rows_have_their_mask_whole_and_by_source(name, pack, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "ROW_GROUP_TOKENS", 256)
    out = built(tmp_path, pack, format=name)
    for source, count in (None, 50), ("chat", 30), ("plain", 20):
        assert_masks_are_right(open_dataset(out, source=source), count)


def test_the_mask_is_read_from_a_url(tmp_path):
    url = f"memory://store/{tmp_path.name}"
    fsspec.filesystem("memory").put(str(built(tmp_path)), url, recursive=True)
    assert_masks_are_right(open_dataset(url), 50)


@pytest.mark.parametrize("name", ["npy", "parquet"])
def test_the_mask_is_read_in_ranges(name, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "ROW_GROUP_TOKENS", 256)
    monkeypatch.setattr(ReadPattern, "wants_whole", lambda *_: False)
    url = f"memory://store/{tmp_path.name}"
    fsspec.filesystem("memory").put(str(built(tmp_path, format=name)), url, recursive=True)
    monkeypatch.delattr("textprep.storage.view")  # which fetches a whole file
    assert_masks_are_right(open_dataset(url, source="chat"), 30)


def test_a_plain_dataset_has_no_mask(corpus, out):
    build(corpus, out)
    row = open_dataset(out).with_boundaries()[0]
    assert list(row) == ["input_ids", "position_ids", "document_ids"]


def test_windows_refuse_to_lose_the_mask(tmp_path):
    with pytest.raises(TextprepError, match=r"has a loss mask.*with_boundaries\(\)"):
        open_dataset(built(tmp_path)).windows(8)


def test_a_short_or_missing_mask_is_named(tmp_path):
    out = built(tmp_path)
    path = out / shards(out)[0]["companions"][0]["path"]
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(TextprepError, match=f"{path.name} is damaged: .* bytes where"):
        open_dataset(out).with_boundaries()[0]
    path.unlink()
    with pytest.raises(TextprepError, match=f"{path.name} is missing.*textprep gc"):
        open_dataset(out).with_boundaries()[0]


def test_the_example_scores_only_the_targets():
    torch = pytest.importorskip("torch")
    model = runpy.run_path(str(ROOT / "examples/train_tiny.py"))["TinyModel"](9, 4)
    ids, mask = torch.arange(4)[None], torch.tensor([[False, True, False, False]])
    masked = model(ids, ids, ids * 0, loss_mask=mask)
    assert masked.item() == pytest.approx(model(ids[:, :2], ids[:, :2], ids[:, :2] * 0).item())


@pytest.mark.usefixtures("on_ray")
def test_ray_carries_the_mask(tmp_path):
    def listed(rows):
        return sorted((list(row["input_ids"]), list(row["loss_mask"])) for row in rows)

    for pack in PACKINGS:
        data = open_dataset(built(tmp_path / pack, pack))
        assert listed(data.to_ray().take_all()) == listed(data.with_boundaries())
