"""Usage: prepare_with_trl.py CORPUS OUT TOKENIZER_FOLDER

Prints the seconds that `DPOTrainer` takes to be made, with a tiny model and a loaded dataset.
"""

import os
import sys
import time

from datasets import load_dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import DPOConfig, DPOTrainer

if __name__ == "__main__":
    corpus, out, folder = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    pairs = load_dataset("json", data_files=f"{corpus}/*.jsonl", split="train", cache_dir=out)
    tiny = LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    models = LlamaForCausalLM(tiny), LlamaForCausalLM(tiny)
    cores = len(os.sched_getaffinity(0))
    settings = DPOConfig(out, max_length=None, dataset_num_proc=cores, use_cpu=True)
    start = time.perf_counter()
    DPOTrainer(*models, settings, train_dataset=pairs, processing_class=tokenizer)
    print(time.perf_counter() - start)
