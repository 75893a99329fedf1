"""Feeds a trainer. A dataset's folder goes in, and rows, windows or documents come out.

`dataset.open_dataset` gives them by number. `sampler` says which numbers each rank reads next, and
can resume. `one_source` leaves out the other sources of a mix. `for_transformers` and `to_ray` hand
the rows to those libraries.

`files` gives ranges of a shard's ids, and its rows' pieces. Below it, `stored` reads a file whole
or in ranges, `parquet_shards` decodes single pages, and `stash` keeps what was slow to decode.
"""
