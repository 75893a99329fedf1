"""A finished dataset goes in. What became of its documents, and why, comes out.

    dropped/, rejected/ ─drops─▶ ─reasons─▶ words        index/ ─fates─▶ one document's rows
    .textprep/inputs/ ─whereabouts─▶ ─texts─▶ a document's text, from its unchanged input

Nothing here needs the cache, a tokenizer or a shard, and nothing runs the user's code.
"""
