"""The dataset folder: what users keep, and what their trainers read.

Rows of ids go in, and shards, their indexes and a manifest come out (`formats`, `shards`,
`commit`). Each manifest is a version (`versions`, `retention`). A finished folder is checked by
`verify`, and joined for a trainer by `export`. docs/format.md describes every file.
"""
