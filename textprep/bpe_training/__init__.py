"""Learns a BPE tokenizer. Texts go in, and a list of merges comes out.

    texts ─`pieces`─▶ pieces ─`counting`─▶ counts ─`coordinator`, with `merger`s─▶ merges

Here a piece is what the tokenizer's pattern cuts from a text: about a word. Nothing in this package
reads a corpus or knows of Ray; the job `train-bpe` does that. `tokenizer` is the public class.

In here ids 0 to 255 are bytes, and merge k makes id 256 + k.
"""
