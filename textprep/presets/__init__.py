"""One split of a preset as a `datasets.Dataset`, and its rows as text."""

import os
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from textprep import storage
from textprep.api import Inputs, build
from textprep.config.keywords import Path
from textprep.config.presets import ROW_PRESETS, mode_settings, preset_file
from textprep.config.python_wording import naming_keywords
from textprep.dataset.manifest import load_manifest
from textprep.errors import NothingToWrite, UsageError, missing_extra
from textprep.hashing import key_of
from textprep.tokenizers import special_ids
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import load_tokenizer

if TYPE_CHECKING:
    from datasets import Dataset

TOKENIZERS = {"gpt2": "openai-community/gpt2", "gpt-neo": "EleutherAI/gpt-neox-20b"}
SPLITS = {"wikitext2": ("train", "validation", "test"), "openwebtext": ("train", "validation")}


@naming_keywords(seq_len="max_length")
def load_preset(
    name: str,
    split: str = "train",
    *,
    mode: str = "filter",
    max_length: int = 1024,
    files: Inputs = None,
    tokenizer: Path | None = None,
    cache_dir: Path | None = None,
    workers: int | None = None,
    torch: bool = False,
) -> "Dataset":
    """Rows of `input_ids`, and in split mode their `length`. `files` replaces the download.

    The dataset is built once under `cache_dir` (`~/.cache/textprep`) and refreshed on each call.
    """
    import datasets
    from filelock import FileLock

    preset_file(name)
    if name not in ROW_PRESETS:
        raise UsageError(
            f"{name} is a recipe for your own pages. Call build(..., preset={name!r})."
        )
    least_tokens = mode_settings(mode)["min_tokens"]
    if split not in SPLITS.get(name, [split]):
        raise UsageError(f"{name} has no split {split!r}. Choose from: {', '.join(SPLITS[name])}.")
    if torch and not find_spec("torch"):
        raise missing_extra("torch", "torch=True")
    settings: dict[str, Any] = {"preset": name, "mode": mode, "seq_len": max_length}
    if name != "openwebtext":  # whose two splits come from one
        settings["split"] = split
    if tokenizer is not None:
        settings["tokenizer"] = TOKENIZERS.get(os.fspath(tokenizer), os.fspath(tokenizer))
    default_root = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "textprep")
    root = storage.absolute(cache_dir or default_root)
    output = f"{root}/{name}-{key_of(settings, _identity(files))[:16]}"
    features = {"input_ids": datasets.List(datasets.Value("int64"))}
    features |= {"length": datasets.Value("int64")} if mode == "split" else {}
    dataset = datasets.Dataset.from_dict(dict.fromkeys(features, ()), datasets.Features(features))
    os.makedirs(root, exist_ok=True)
    with FileLock(f"{output}.lock"):  # the ranks of one training job all call this at once
        try:
            if 0 < max_length < least_tokens:
                raise NothingToWrite
            build(files, output, cache_dir=f"{root}/cache", workers=workers, **settings)
            shards = load_manifest(output).splits[split].shards
        except NothingToWrite:
            shards = []
        if shards:
            dataset = datasets.Dataset.from_parquet(
                [f"{output}/{shard.path}" for shard in shards],
                columns=list(features),
                features=datasets.Features(features),
                cache_dir=f"{root}/datasets",
            )
    return dataset.with_format("torch") if torch else dataset


def _identity(files: object) -> object:
    """One relative path may mean several corpora."""
    if isinstance(files, str | os.PathLike):
        return os.fsencode(storage.absolute(files))
    return list(map(_identity, files)) if isinstance(files, list | tuple) else repr(files)


@cache
def _with_pad_and_mask(name: str) -> Tokenizer:
    return load_tokenizer(TOKENIZERS.get(name, name)).with_special_tokens(["[PAD]", "[MASK]"])


@naming_keywords()
def masked_decode(
    rows: Iterable[Iterable[int]],
    tokenizer: Path = "gpt2",
    pad_id: int | None = None,
    mask_id: int | None = None,
) -> list[str]:
    """A string for each row. The ids default to those of the appended `[PAD]` and `[MASK]`."""
    loaded = _with_pad_and_mask(os.fspath(tokenizer))
    return special_ids.masked_decode(
        rows,
        loaded,
        loaded.special_tokens["[PAD]"] if pad_id is None else pad_id,
        loaded.special_tokens["[MASK]"] if mask_id is None else mask_id,
    )
