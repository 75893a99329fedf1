"""What `export` keeps true beside its files: nanoGPT's `meta.pkl` and Megatron's cache."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from support import (
    EOS,
    build,
    cli,
    reference,
    small_tokenizer,
    snapshot,
    texts,
    tokenizer_named,
    write,
)

from textprep import storage
from textprep.dataset import export as exporting
from textprep.dataset.verify import verify
from textprep.errors import DataError, StorageError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore:::megatron", "ignore:::torch")

CACHED = f"cache/GPTDataset_indices/{'0' * 32}-GPTDataset-train-sample_index.npy"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "joined"


@pytest.fixture
def export(out, target):
    return lambda **options: exporting.export(str(out), str(target), **options)


def gpt2_with(added, folder):
    """GPT-2 and this many more tokens."""
    backend = tokenizers.Tokenizer.from_str(
        tokenizer_named("gpt2").files["tokenizer.json"].decode()
    )
    backend.add_tokens([f"<{number}>" for number in range(added)])
    return write(folder / "tokenizer.json", backend.to_str().encode())


def meta_in(folder):
    return pickle.loads((folder / "meta.pkl").read_bytes())


def test_nanogpt_gets_a_larger_vocabulary_and_what_sampling_needs(tmp_path, out, target, export):
    corpus = write(tmp_path / "in.jsonl", ["The mill<99> stood\n"])
    build(corpus, out, format="bin", tokenizer=gpt2_with(100, tmp_path / "large"))
    result = export()
    assert (result.other_files, result.warnings) == ([str(target / "meta.pkl")], [])
    meta, ids = meta_in(target), np.fromfile(target / "train.bin", "<u2").tolist()
    assert 50304 < max(ids) < meta["vocab_size"] == 50368
    assert "".join(meta["itos"][id_] for id_ in ids) == "The mill<99> stood\n<|endoftext|>"
    assert meta["itos"][meta["vocab_size"] - 1] == ""
    assert [meta["stoi"][character] for character in "a\né"] == reference()("a\né")


def test_a_replaced_export_has_its_own_meta_or_none(corpus, tmp_path, out, target, export):
    for size, format in [(300, "bin"), (350, "megatron")]:
        build(corpus, out, tokenizer=small_tokenizer(tmp_path / str(size), size))
        export(format=format, overwrite=True)
        assert size <= meta_in(target)["vocab_size"] < size + 64
    build(corpus, out)
    assert export(overwrite=True).warnings == []
    assert list(snapshot(target)) == ["train.bin"]


def test_only_a_train_bin_has_a_meta(corpus, tmp_path, out, target, export):
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "small"), validation=0.2)
    export(splits=["validation"])
    assert list(snapshot(target)) == ["val.bin"]
    exporting.export(str(out), str(target / "train.bin"), splits=["train"])
    assert sorted(snapshot(target)) == ["meta.pkl", "train.bin", "val.bin"]


def test_anothers_meta_is_neither_loaded_nor_replaced(corpus, tmp_path, out, target, export):
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "small"))
    makes_a_folder = f"cos\nmkdir\n(V{tmp_path / 'loaded'}\ntR.".encode()
    write(target / "meta.pkl", makes_a_folder)
    with pytest.raises(UsageError, match=r"meta\.pkl is for another vocabulary"):
        export(overwrite=True)
    assert snapshot(target) == {"meta.pkl": makes_a_folder}
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_anothers_meta_stays_if_its_vocabulary_fits(protocol, corpus, out, target, export):
    build(corpus, out)
    for size in 65, 50256, 100_277:
        write(target / "meta.pkl", pickle.dumps({"itos": {0: "a"}, "vocab_size": size}, protocol))
        with pytest.raises(UsageError, match="another vocabulary"):
            export()
    write(target / "meta.pkl", pickle.dumps({"vocab_size": 50304}, protocol))
    [warning] = export().warnings
    assert "stays" in warning and meta_in(target) == {"vocab_size": 50304}


def test_wide_ids_get_a_meta_that_stops_nanogpt(corpus, tmp_path, out, target, export):
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "small"))
    export()
    build(corpus, out, tokenizer=gpt2_with(15_300, tmp_path / "wide"))
    [warning] = export(overwrite=True).warnings
    assert "stops nanoGPT" in warning and "uint32" in meta_in(target)["vocab_size"]
    assert exporting.export(str(out), str(tmp_path / "ids.bin"), strict=True).dtype == "uint32"


def test_no_train_bin_is_written_without_its_meta(corpus, tmp_path, out, target, export):
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "small"))
    shutil.rmtree(out / "tokenizer")
    with pytest.raises(DataError, match="tokenizer"):
        export()
    assert not target.exists()
    assert exporting.export(str(out), str(tmp_path / "ids.bin")).warnings == []


def test_only_megatrons_own_files_are_removed(corpus, out, target, export):
    build(corpus, out, format="megatron")
    others = ["train/notes.txt", "train/cache/GPTDataset_indices/mine.npy", f"other/{CACHED}"]
    for path in [f"train/{CACHED}", *others]:
        write(target / path, b"x")
    assert export().warnings == []  # the old pair is gone, and its cache was still there
    assert set(snapshot(target)) == {"train.bin", "train.idx", *others}


def test_megatrons_cache_inside_the_dataset_is_no_damage(corpus, out):
    build(corpus, out, format="megatron")
    [shard] = (out / "train").glob("*.bin")
    cached = write(shard.with_suffix("") / CACHED, b"x")
    assert verify(str(out)).problems == []
    assert build(corpus, out, format="megatron").warnings == [] and cached.exists()


def test_a_changed_index_warns_of_other_caches_and_strict_stops(corpus, out, target, export):
    build(corpus, out, format="megatron")
    export()
    assert export(overwrite=True, strict=True).warnings == []
    write(target / "train" / CACHED, b"x")
    before = snapshot(target)
    build(corpus, out, format="megatron", shuffle=True)
    with pytest.raises(DataError, match=r"Nothing was exported(?s:.*)--data-cache-path"):
        export(overwrite=True, strict=True)
    assert snapshot(target) == before
    [warning] = export(overwrite=True).warnings
    assert "--hashed-names" in warning
    assert sorted(path.name for path in target.iterdir()) == ["train.bin", "train.idx"]


@pytest.mark.parametrize("flag", ["--hashed-names", "--no-hashed-names"])
def test_a_changed_index_whose_cache_may_be_elsewhere_is_refused(
    flag, corpus, out, target, export, command
):
    build(corpus, out, format="megatron")
    export()
    before = snapshot(target)
    build(corpus, out, format="megatron", shuffle=True)
    with pytest.raises(UsageError, match=flag):
        export(overwrite=True)
    assert snapshot(target) == before
    command("export", out, "-o", target, "--overwrite", flag)
    assert not snapshot(target).items() & before.items()


def test_a_stale_cache_that_cannot_go_stops_the_export(corpus, out, target, export, monkeypatch):
    def refuse(path):
        raise StorageError(f"Cannot delete {path}")

    build(corpus, out, format="megatron")
    export()
    write(target / "train" / CACHED, b"x")
    before = snapshot(target)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "delete", refuse)
        export(overwrite=True)  # the same index, so that cache is right
    build(corpus, out, format="megatron", shuffle=True)
    monkeypatch.setattr(storage, "delete", refuse)
    with pytest.raises(StorageError, match=r"sample_index\.npy"):
        export(overwrite=True)
    assert snapshot(target) == before


@pytest.mark.parametrize("hashed_names", [False, True])
def test_megatron_samples_the_new_documents(tmp_path, out, target, export, hashed_names):
    gpt = pytest.importorskip("megatron.core.datasets.gpt_dataset")
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.tokenizers import MegatronTokenizer

    for seed in range(2):
        written = texts(20 + 20 * seed, seed=seed)
        build(write(tmp_path / "in.jsonl", written), out, format="megatron")
        export(overwrite=True, hashed_names=hashed_names)
        name = (target / "train.name").read_text().strip() if hashed_names else "train"
        config = gpt.GPTDatasetConfig(
            random_seed=1,
            sequence_length=8,
            blend_per_split=[([str(target / name)], None), None, None],
            path_to_cache=str(tmp_path / "elsewhere") if hashed_names else None,
            tokenizer=MegatronTokenizer.from_pretrained(
                metadata_path={"library": "null"}, vocab_size=EOS
            ),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )
        builder = BlendedMegatronDatasetBuilder(gpt.GPTDataset, [None] * 3, lambda: True, config)
        dataset = builder.build()[0]
        in_order = np.argsort(dataset.shuffle_index).tolist()
        found = [id_ for number in in_order for id_ in dataset[number]["tokens"].tolist()]
        wanted = [id_ for n in dataset.document_index for id_ in [*reference()(written[n]), EOS]]
        assert sorted(dataset.document_index) == list(range(len(written)))
        assert found == wanted[: (len(wanted) - 1) // 8 * 8]


def test_hashed_names_follow_the_content_and_replace_each_other(corpus, out, target, export):
    names = []
    for shuffle in (False, True, False):
        build(corpus, out, format="megatron", shuffle=shuffle)
        export(hashed_names=True, overwrite=True, strict=True)
        name = (target / "train.name").read_text().removesuffix("\n")
        assert set(snapshot(target)) == {f"{name}.bin", f"{name}.idx", "train.name"}
        write(target / name / CACHED, b"x")
        names.append(name)
    assert names[0] == names[2] != names[1]
    build(corpus, out, format="megatron", shuffle=True)
    with pytest.raises(UsageError, match=r"train\.name exists"):
        export(hashed_names=True)


@pytest.mark.parametrize("name", ["mine", "../mine", "train-mine"])
def test_an_edited_name_file_removes_nothing(corpus, out, target, export, name):
    build(corpus, out)
    write(target / "train.name", f"{name}\n".encode())
    mine = write(target / f"{name}.bin", b"mine")
    export(hashed_names=True, overwrite=True)
    assert mine.read_bytes() == b"mine"


def test_no_file_of_an_earlier_export_passes_for_part_of_this_one(corpus, out, target, export):
    build(corpus, out, format="megatron", validation=0.2)
    export()
    before = snapshot(target)
    build(corpus, out, format="bin")
    with pytest.raises(UsageError, match=r"val\.bin, .*val\.idx.*--split train"):
        export(overwrite=True)
    with pytest.raises(UsageError, match=r"train\.bin exists"):
        export(splits=["train"], hashed_names=True)
    assert snapshot(target) == before
    for hashed_names in False, True, False:
        result = export(overwrite=True, splits=["train"], hashed_names=hashed_names, strict=True)
        written = {Path(path).name for path in result.splits["train"].files + result.other_files}
        assert set(snapshot(target)) == written | {"val.bin", "val.idx"}


def test_the_command_warns_last_and_takes_strict(corpus, out, target):
    build(corpus, out, validation=1e-9)
    refused = cli("export", out, "-o", target, "--strict")
    assert (refused.returncode, target.exists()) == (1, False)
    assert "validation split is empty" in refused.stderr
    command = [sys.executable, "-m", "textprep", "export", out, "-o", target, "--hashed-names"]
    *_, named, warned = subprocess.check_output(command, stderr=subprocess.STDOUT).splitlines()
    assert named.endswith(b"train.name.") and warned.startswith(b"warning: The validation")
