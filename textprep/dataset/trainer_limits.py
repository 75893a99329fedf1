"""Where the trainers that a format is for cannot read a dataset. docs/trainers.md lists the same.

A format serves several trainers and `--strict` fails on any warning. So a limit is here only if
all of them have it, or if meeting it costs the users of the others nothing.
"""

from collections.abc import Iterator, Mapping

from textprep.arrays import narrowest_dtype
from textprep.dataset.manifest import Manifest, Shard
from textprep.dataset.nanogpt_meta import GPT2_VOCAB_SIZE
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import load_tokenizer

GPT2_SEPARATOR = 50256
LLAMA3_VOCAB_SIZE = 128256
TRANSFORMERS_LOADS = ("huggingface", "sentencepiece")  # kinds of tokenizer

LLMC_MOST_BYTES = 1 << 31  # its C loader casts a file offset to int
LLMC_BATCH = 4 * 1024  # tokens, by default and on one GPU

MODDED_RUN = 300_000_000  # tokens: its schedule takes a little more, and never repeats a shard
MODDED_VALIDATION = 10_485_760
MODDED_VALIDATION_BATCH = 2_097_152


def trainer_warnings(
    manifest: Manifest,
    tokenizer: Tokenizer,
    keep_versions: int,
    pins: Mapping[str, Manifest] = {},
) -> list[str]:
    match manifest.layout.format:
        case "llmc":
            older = _older_shards("llm.c and modded-nanogpt read", manifest, keep_versions, pins)
            return [*_llmc(manifest), *_modded_nanogpt(manifest), *older]
        case "nanotron":
            older = _older_shards("nanotron reads", manifest, keep_versions, pins)
            return [*_nanotron(manifest, tokenizer), *older]
        case "bin":
            return list(_raw_ids(manifest))
    return []


def _older_shards(
    who_reads: str, manifest: Manifest, keep_versions: int, pins: Mapping[str, Manifest]
) -> Iterator[str]:
    if keep_versions > 1:
        yield (
            f"{who_reads} every shard in a folder, so after a refresh also the older ones that "
            f"--keep-versions {keep_versions} keeps there. Use --keep-versions 1, and a new "
            "--output while a trainer is reading."
        )
    current = {shard.path for shard in manifest.shards}
    for name, pinned in pins.items():
        if any(shard.path not in current for shard in pinned.shards):
            yield (
                f"{who_reads} every shard in a folder, so also the older ones that the pin "
                f"{name!r} keeps there. Unpin it, or use a new --output."
            )


def _is_widened_by_padding(manifest: Manifest) -> bool:
    return manifest.layout.dtype != narrowest_dtype(manifest.tokenizer.vocab_size - 1)


def _raw_ids(manifest: Manifest) -> Iterator[str]:
    if _is_widened_by_padding(manifest):
        yield (
            f"--pad-id {manifest.layout.pad_id} makes the ids uint32. The files do not say so, and "
            "nanoGPT and OLMo-core read this vocabulary as uint16. Choose one below 65,536."
        )


def _llmc(manifest: Manifest) -> Iterator[str]:
    if manifest.layout.dtype == "uint16":
        largest = max(manifest.shards, key=lambda shard: shard.bytes)
        if largest.bytes > LLMC_MOST_BYTES:
            yield (
                f"{largest.path} has {largest.bytes:,} bytes, and llm.c's C loader fails past "
                "2 GiB. Use a --shard-size of 1GB or less."
            )
    elif manifest.tokenizer.vocab_size != LLAMA3_VOCAB_SIZE:
        fix = "--tokenizer of at most 65,536 ids"
        if _is_widened_by_padding(manifest):
            fix = "--pad-id below 65,536"
        yield (
            "The ids are uint32. llm.c and modded-nanogpt read only uint16, apart from llm.c's "
            f"train_llama3.py, which needs Llama 3's tokenizer. Choose a {fix}."
        )

    for name, split in manifest.splits.items():
        smallest = min((_slots(manifest, shard) for shard in split.shards), default=None)
        if smallest is not None and smallest <= LLMC_BATCH:
            fix = "Raise --shard-size" if len(split.shards) > 1 else "Give that split more text"
            yield (
                f"A {name} shard has {smallest:,} tokens. llm.c and modded-nanogpt need more than "
                f"one batch in each, which is {LLMC_BATCH:,} by llm.c's defaults. {fix}."
            )


def _modded_nanogpt(manifest: Manifest) -> Iterator[str]:
    """Only of a dataset that could feed its run. Any other is for llm.c, or a changed script."""
    layout, train = manifest.layout, manifest.splits.get("train")
    if not train or train.tokens < MODDED_RUN or manifest.tokenizer.vocab_size != GPT2_VOCAB_SIZE:
        return
    if len(train.shards) == 1:
        yield "The train split is one shard, and modded-nanogpt needs two. Lower --shard-size."
    if GPT2_SEPARATOR not in (layout.bos_id, layout.eos_id):
        yield (
            f"modded-nanogpt finds documents by the id {GPT2_SEPARATOR}, which does not separate "
            "these. Use GPT-2's tokenizer, without --no-bos or --bos-token."
        )

    # No validation at all may mean that it comes from another dataset.
    if validation := manifest.splits.get("validation"):
        # It takes whole batches from a shard, and only while two more tokens follow.
        batches = sum(
            max(_slots(manifest, shard) - 2, 0) // MODDED_VALIDATION_BATCH
            for shard in validation.shards
        )
        if batches * MODDED_VALIDATION_BATCH < MODDED_VALIDATION:
            yield (
                f"modded-nanogpt validates on {MODDED_VALIDATION:,} tokens, in whole batches of "
                f"{MODDED_VALIDATION_BATCH:,} from each shard. The validation split's "
                f"{validation.tokens:,} tokens fill {batches}. "
                "Enlarge that split, as with --validation."
            )


def _slots(manifest: Manifest, shard: Shard) -> int:
    """Its tokens as a trainer counts them, with padding."""
    seq_len = manifest.layout.seq_len
    return shard.rows * seq_len if seq_len else shard.tokens


def _nanotron(manifest: Manifest, tokenizer: Tokenizer) -> Iterator[str]:
    if tokenizer.kind not in TRANSFORMERS_LOADS:
        yield (
            "nanotron loads a dataset's tokenizer with transformers, which cannot load this "
            f"{tokenizer.kind} one. Give --tokenizer a Hugging Face version of it, with a "
            "tokenizer.json."
        )
        return
    # It loads the name in the metadata. Only the saved tokenizer knows of --eos-token.
    name = manifest.layout.tokenizer_name
    if name and not name.startswith("tokenizer-"):
        tokenizer = load_tokenizer(name)
    own_end = tokenizer.roles.get("eos")
    if own_end is not None and manifest.layout.eos_id != own_end:
        yield (
            f"nanotron finds the ends of documents by the tokenizer's own end token, id {own_end}, "
            "and these documents do not end in it. Leave out --no-eos and --eos-token, or change "
            "eos_token in the tokenizer's config."
        )
