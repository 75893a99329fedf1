"""Judged blocks go in, and the files of a dataset come out, all but its manifest.

`output` splits and groups the blocks, and has each group written by an `Output`: `token_shards` for
`build`, and `record_shards` for `curate`. `drop_files` and `hash_files` stand beside the shards.
Every such file is written by a stage of `publishing`.
"""
