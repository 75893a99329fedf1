"""Feeds a trainer. A dataset's folder goes in, and rows, windows or documents come out.

`dataset.open_dataset` gives them by number. `sampler` says which numbers each rank reads next, and
can resume. `files` maps or fetches the shards behind them, and `one_source` leaves out the other
sources of a mix. `for_transformers` and `to_ray` hand the rows to those libraries.
"""
