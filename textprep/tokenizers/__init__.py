"""Text to ids. A tokenizer's name or files go in, then UTF-8 texts, and their ids come out.

`loading` makes a `base.Tokenizer` of the right kind, from a file that `recognition` knows or from
one of the `places`: a folder or a Hub repository. `encoder` runs it on a fast engine, which is
gigatoken or our own `pieces`, wherever that gives the ids of the reference: the tokenizer's own
library. `spot_check` compares the two on a sample.
"""
