"""Feeds a trainer. A dataset's folder goes in, and rows, windows or documents come out.

`dataset.open_dataset` gives them by number. `sampler` says which numbers each rank reads next, and
can resume. `for_transformers` and `to_ray` hand the rows to those libraries.

`split_reader` gives ranges of a shard's ids, and its rows' pieces. Below it, `stored` reads a file
whole or in ranges, `parquet` decodes single pages, and `disk_cache` keeps what was slow to decode.
"""
