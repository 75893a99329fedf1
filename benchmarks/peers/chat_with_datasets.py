"""Usage: chat_with_datasets.py CORPUS OUT TOKENIZER_FOLDER"""

import os
import sys

from datasets import load_dataset
from transformers import AutoTokenizer

if __name__ == "__main__":
    corpus, out, folder = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    dataset = load_dataset("json", data_files=f"{corpus}/*.jsonl", split="train", cache_dir=out)
    dataset.map(
        lambda batch: {
            "input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)
        },
        batched=True,
        num_proc=len(os.sched_getaffinity(0)),
        remove_columns=dataset.column_names,
    )
