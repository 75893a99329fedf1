"""The jobs that make a tokenizer: `train-bpe` and `train-words`."""
