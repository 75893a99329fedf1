"""AST-T5's tokenizer. A dictionary and `cl100k_base` go in, and ids with sentinels come out.

`pretrained` is the public class, for transformers, and `vocabulary` is what a build runs.
"""
