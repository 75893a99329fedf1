"""The dataset card. Its header lists the current shards, which is what `load_dataset` reads."""

import json

from textprep.dataset.manifest import Manifest, Samples

SIGNATURE = "<!-- Written by textprep on every build. -->"


def dataset_card(manifest: Manifest) -> bytes:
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
        "| Split | Shards | Rows | Documents | Tokens |",
        "|---|--:|--:|--:|--:|",
        *(
            f"| {name} | {len(s.shards):,} | {s.rows:,} | {s.documents:,} | {s.tokens:,} |"
            for name, s in splits.items()
        ),
        "",
        "`manifest.json` has the settings, inputs, checksums and ledger. `index/` says where each",
        "document lies and where it came from. `textprep verify` checks all of it.",
        "",
    ]
    return "\n".join(lines).encode()


def _description(manifest: Manifest) -> list[str]:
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
