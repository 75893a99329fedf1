"""Rows with boundaries go in, and batches for transformers' and TRL's trainers come out.

`rows` is the lazy dataset. Its rows fail in any collator but that of `collator`, which is made from
the trainer, and so can ask `models` whether the model keeps a row's documents apart.
"""
