"""The dataset card. Its header lists the current shards, which is what `load_dataset` reads."""

import json
from pathlib import PurePosixPath

from textprep.dataset.manifest import Manifest, Samples, Split

SIGNATURE = "<!-- Written by textprep on every build. -->"
# Beyond this a pattern names them, since `load_dataset` looks up each listed path on its own.
MOST_LISTED_SHARDS = 10_000
# Any pattern would find the shards of older versions too, so `load_dataset` must find none.
NO_FILE = "too-many-shards-to-list/take-their-paths-from-manifest.json"
LISTED, NOT_LISTED = "listed above in reading order", "listed in `manifest.json` in reading order"


def dataset_card(manifest: Manifest, has_older_versions: bool) -> bytes:
    splits = {name: split for name, split in manifest.splits.items() if split.shards}
    is_listed = sum(len(split.shards) for split in splits.values()) <= MOST_LISTED_SHARDS
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for name, split in splits.items():
        paths = [shard.path for shard in split.shards]
        if not is_listed:
            paths = [NO_FILE if has_older_versions else f"{name}/*{_suffix(paths[0])}"]
        lines += [f"  - split: {json.dumps(name)}", "    path:"]
        lines += [f"    - {path}" for path in paths]
    if not is_listed:
        lines += _row_counts(splits)
    lines += [
        "---",
        SIGNATURE,
        "",
        *_description(manifest, LISTED if is_listed else NOT_LISTED),
        "",
        *_table(splits, has_tokens=manifest.has_tokens),
        "",
        "`manifest.json` has the settings, inputs, checksums and ledger. `index/` says where each",
        "document lies and where it came from. `textprep verify` checks all of it.",
        "",
    ]
    return "\n".join(lines).encode()


def names_the_shards(card: bytes, manifest: Manifest) -> bool:
    """Release 5ae15ae listed them however many they were."""

    def paths_in(card: bytes) -> list[str]:
        lines = card.decode(errors="replace").split("\n")
        return [line.removeprefix("    - ") for line in lines if line.startswith("    - ")]

    as_written = (paths_in(dataset_card(manifest, has_older)) for has_older in (False, True))
    return paths_in(card) in ([shard.path for shard in manifest.shards], *as_written)


def _suffix(path: str) -> str:
    return "".join(PurePosixPath(path).suffixes)


def _row_counts(splits: dict[str, Split]) -> list[str]:
    """With these, `load_dataset` refuses a pattern that finds an unfinished build's shards too."""
    lines = ["dataset_info:", "  splits:"]
    for name, split in splits.items():
        lines += [f"  - name: {json.dumps(name)}", f"    num_examples: {split.rows}"]
    return lines


def _table(splits: dict[str, Split], has_tokens: bool) -> list[str]:
    counted = ["rows", "documents", "tokens"] if has_tokens else ["documents"]
    lines = [f"| Split | Shards | {' | '.join(map(str.title, counted))} |"]
    lines.append("|---|--:|" + "--:|" * len(counted))
    for name, split in splits.items():
        counts = [len(split.shards), *(getattr(split, what) for what in counted)]
        lines.append(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |")
    return lines


def _description(manifest: Manifest, where: str) -> list[str]:
    if manifest.kind == "records":
        return [
            "# Curated records",
            "",
            f"{manifest.format} shards, {where}.",
            "`textprep build` takes this folder as its input.",
        ]
    if isinstance(samples := manifest.samples, Samples):
        return [
            "# Evaluation samples",
            "",
            f"Parquet shards of {samples.kind} samples, {where}.",
            "`textprep.evaluation.load_samples` reads them back with their attention masks.",
        ]
    layout, tokenizer = manifest.layout, manifest.tokenizer
    shape = f"rows of {layout.seq_len:,} ids" if layout.seq_len else "rows of varying length"
    ids = {"start": layout.bos_id, "end": layout.eos_id, "pad": layout.pad_id}
    special = "".join(f", {role} id {id_}" for role, id_ in ids.items() if id_ is not None)
    place = "the column `loss_mask`" if layout.format == "parquet" else "a `.mask` file beside it"
    of_mask = [f"Each shard has {place}, which says what to train on."] if layout.has_mask else []
    return [
        "# Token dataset",
        "",
        f"{layout.format} shards with {shape}, {where}.",
        f"The tokenizer is in `tokenizer/`: {tokenizer.vocab_size:,} ids{special}.",
        *of_mask,
    ]
