"""Tokenizers and a corpus go in, and figures that compare the tokenizers come out.

    files ─stretches─▶ what to read ─sample─▶ texts ─figures─▶ counts for each tokenizer

Start at `comparing`. It all runs in one process, and writes nothing.
"""
