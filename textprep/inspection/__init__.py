"""A finished dataset goes in. What became of its documents, and why, comes out.

    dropped/, rejected/ ─drops─▶ ─reasons─▶ words        index/ ─fates─▶ one document's rows
    .textprep/inputs/ ─whereabouts─▶ ─texts─▶ a document's text, from its unchanged input
    two versions ─difference─▶ what differs, with the ─turnover─▶ of their documents

Nothing here needs the cache or a tokenizer, and nothing runs the user's code.
"""
