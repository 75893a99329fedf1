"""Usage: with_datasets.py CORPUS OUT TOKENIZER_JSON"""

import os
import sys

from datasets import load_dataset
from transformers import PreTrainedTokenizerFast

if __name__ == "__main__":
    corpus, out, definition = sys.argv[1:]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=definition)
    dataset = load_dataset("json", data_files=f"{corpus}/*.jsonl", split="train", cache_dir=out)
    dataset.map(
        lambda batch: {"input_ids": tokenizer(batch["text"])["input_ids"]},
        batched=True,
        num_proc=len(os.sched_getaffinity(0)),
        remove_columns=dataset.column_names,
    )
