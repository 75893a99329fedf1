"""Text to ids. A tokenizer's name or files go in, then UTF-8 texts, and their ids come out.

Start at `loading`, which makes a `base.Tokenizer` of the right kind from one of the `places`. The
kinds are `huggingface`, `rank_file`, `sentencepiece_model`, `sentinel_vocabulary` and
`word_vocabulary`. `encoder` runs one on a fast engine, which is gigatoken or our `pieces`, wherever
that gives the ids of the reference: the tokenizer's own library.
"""
