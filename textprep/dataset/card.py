"""The dataset card. Its header lists the current shards, which is what `load_dataset` reads."""

import json

from textprep.dataset.manifest import AnyManifest, RecordsManifest, Samples, Split

SIGNATURE = "<!-- Written by textprep on every build. -->"


def dataset_card(manifest: AnyManifest) -> bytes:
    splits = {name: split for name, split in manifest.splits.items() if split.shards}
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for name, split in splits.items():
        lines += [f"  - split: {json.dumps(name)}", "    path:"]
        lines += [f"    - {shard.path}" for shard in split.shards]
    lines += [
        "---",
        SIGNATURE,
        "",
        *_description(manifest),
        "",
        *_table(splits, has_tokens=manifest.kind != "records"),
        "",
        "`manifest.json` has the settings, inputs, checksums and ledger. `index/` says where each",
        "document lies and where it came from. `textprep verify` checks all of it.",
        "",
    ]
    return "\n".join(lines).encode()


def _table(splits: dict[str, Split], has_tokens: bool) -> list[str]:
    counted = ["rows", "documents", "tokens"] if has_tokens else ["documents"]
    lines = [f"| Split | Shards | {' | '.join(map(str.title, counted))} |"]
    lines.append("|---|--:|" + "--:|" * len(counted))
    for name, split in splits.items():
        counts = [len(split.shards), *(getattr(split, what) for what in counted)]
        lines.append(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |")
    return lines


def _description(manifest: AnyManifest) -> list[str]:
    if isinstance(manifest, RecordsManifest):
        return [
            "# Curated records",
            "",
            f"{manifest.format} shards, listed above in reading order.",
            "`textprep build` takes this folder as its input.",
        ]
    if isinstance(samples := manifest.samples, Samples):
        return [
            "# Evaluation samples",
            "",
            f"Parquet shards of {samples.kind} samples, listed above in reading order.",
            "`textprep.evaluation.load_samples` reads them back with their attention masks.",
        ]
    layout, tokenizer = manifest.layout, manifest.tokenizer
    shape = f"rows of {layout.seq_len:,} ids" if layout.seq_len else "rows of varying length"
    ids = {"start": layout.bos_id, "end": layout.eos_id, "pad": layout.pad_id}
    special = "".join(f", {role} id {id_}" for role, id_ in ids.items() if id_ is not None)
    return [
        "# Token dataset",
        "",
        f"{layout.format} shards with {shape}, listed above in reading order.",
        f"The tokenizer is in `tokenizer/`: {tokenizer.vocab_size:,} ids{special}.",
    ]
