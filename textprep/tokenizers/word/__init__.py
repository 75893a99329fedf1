"""A tokenizer with an id for each distinct word. Text goes in, and ids come out.

`tokenizer` is the public class, and `vocabulary` is what a build runs.
"""
