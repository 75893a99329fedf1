"""`textprep train-bpe` and `train-words`: files go in, and a tokenizer's folder comes out.

Both count pieces unit by unit and add the counts up. `bpe` and `words` are their recipes.
"""
