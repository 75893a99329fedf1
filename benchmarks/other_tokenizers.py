"""The tokenizers that gigatoken does not take as they are."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bench import HERE, ONE_CORE, POOL, Bench, Lines, executor_of, megabytes, memory
from measure import timed

from textprep.config.sections import TokenizerSettings
from textprep.tokenizers.encoder import BUILTIN, GuardedEngine
from textprep.tokenizers.loading import load_tokenizer

TOKENIZERS = {
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}
UNKNOWN_TOKENS = {"BERT": "[UNK]", "T5": "<unk>", "XLM-R": "<unk>"}  # a corpus may have many
TOKENIZERS_1 = HERE.parent / ".venv-peers/tokenizers-1"  # it cannot share an environment


def tokenizers(bench: Bench) -> Lines:
    names = {"GPT-2": "gpt2"} | TOKENIZERS
    flags = {
        label: ("--tokenizer", name, "--no-eos", "--pad-id", 0) for label, name in names.items()
    }
    for label, token in UNKNOWN_TOKENS.items():
        flags[label] += "--unknown-token", token
    for arguments in flags.values():  # compiles the kernels
        bench.compare({"": bench.build(*arguments, corpus=bench.megabyte)}, once=True)
    runs = bench.compare({label: bench.build(*flags[label]) for label in flags})
    for label, run in runs.items():
        ratio = run.seconds / runs["GPT-2"].seconds
        yield (
            label,
            f"{run.seconds:.1f} s, {ratio:.2f} times GPT-2's; {executor_of(run)}, {memory(run)}",
        )


def tokenizer_files(bench: Bench) -> Lines:
    """Each folder in $TOKENIZER_FILES has a model's own file, and its `tokenizer.json`."""
    for folder in sorted(Path(os.environ["TOKENIZER_FILES"]).iterdir()):
        cases = {}
        for file in sorted(folder.iterdir()):
            (alone := bench.scratch / folder.name / file.name).mkdir(parents=True)
            flags = "--tokenizer", shutil.copy(file, alone), "--no-eos", "--no-bos", "--pad-id", 0
            cases[file.name] = bench.build(*POOL, *flags)
        runs = bench.compare(cases)
        as_json = runs.pop("tokenizer.json").seconds
        for name, run in runs.items():
            ratio = run.seconds / as_json
            yield f"{folder.name}, {name}", f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"


def encoders(bench: Bench) -> Lines:
    """Two scripts that only parse and encode, each on one core."""
    definition, size = bench.scratch / "tokenizer.json", megabytes(bench.files)
    ours = sys.executable, HERE / "encode_only.py"
    peer = "env", f"PYTHONPATH={TOKENIZERS_1}", bench.peers, HERE / "peers/with_tokenizers_1.py"
    for label, name in TOKENIZERS.items():
        definition.write_bytes(load_tokenizer(name).files["tokenizer.json"])
        timed([*ours, bench.scratch, definition])  # compiles the kernels
        runs = bench.compare(
            {
                "textprep": lambda _: timed([*ONE_CORE, *ours, bench.corpus, definition]),
                "tokenizers 1.0": lambda _: timed([*ONE_CORE, *peer, bench.corpus, definition]),
            }
        )
        yield label, ", ".join(f"{who} {size / run.seconds:.1f} MB/s" for who, run in runs.items())


def exact_tokenizers(bench: Bench) -> Lines:
    """Every id of the corpus against the reference, which takes minutes for each tokenizer."""
    for label, name in TOKENIZERS.items():
        encoder, count, handed_over = GuardedEngine(load_tokenizer(name), TokenizerSettings()), 0, 0
        for file in bench.files:
            texts = [json.loads(line)["text"].encode() for line in file.open("rb")]
            encoded = encoder.encode(texts)
            if not all(map(np.array_equal, encoded.ids, encoder.reference(texts))):
                sys.exit(f"{label}: the ids of {file} differ")
            count += len(encoded.ids.values)
            handed_over += len(encoded.by_reference)
        yield label, f"all {count:,} ids are equal; {handed_over} documents went to the reference"


def _trials_of_code_points() -> Iterator[list[bytes]]:
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    for start in range(0, len(characters), 1 << 14):
        some = characters[start : start + (1 << 14)]
        yield [f"{c} a{c}'s \u00b2{c}{c}\u0301  {c}1".encode() for c in some]


def every_code_point(bench: Bench) -> Lines:
    """Our own engine has no guard here. gigatoken needs one, since its Unicode is newer."""
    for label, name in TOKENIZERS.items():
        encoder = GuardedEngine(load_tokenizer(name), TokenizerSettings())
        for trials in _trials_of_code_points():
            is_builtin = encoder.name == BUILTIN
            ids = encoder.fast(trials) if is_builtin else encoder.encode(trials).ids
            if not all(map(np.array_equal, ids, encoder.reference(trials))):
                sys.exit(f"{label}: the ids differ for a code point near {trials[0].decode()[0]!a}")
        yield label, "all 1,112,064 code points give the reference's ids"
