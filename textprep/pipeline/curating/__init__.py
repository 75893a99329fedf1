"""`textprep curate`: files go in, and shards of the records that stay come out.

    documents ─storing─▶ blocks ─select─▶ groups ─writing─▶ shards
                                   └─survey─▶ shapes ─┘  (for Parquet's one schema)

A block holds each record's packed bytes where a build's holds its tokens, so selection and grouping
serve both jobs. Start at `recipe`.
"""
