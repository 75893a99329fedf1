"""Usage: with_tokenizers.py CORPUS OUT_FILE"""

import sys
from pathlib import Path

import orjson
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

files = sorted(Path(sys.argv[1]).glob("*.jsonl"))
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
trainer = trainers.BpeTrainer(
    vocab_size=32_000 - 6,  # textprep's six special tokens count toward its size
    initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    show_progress=False,
)
tokenizer.train_from_iterator(
    (orjson.loads(line)["text"] for f in files for line in f.open("rb")), trainer
)
tokenizer.save(sys.argv[2])
