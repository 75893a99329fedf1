"""The dataset folder: what users keep, and what their trainers read.

Rows of ids go in, and shards, their indexes and a manifest come out (`writing`, `formats`,
`commit`). A finished folder goes in, and a verdict or a copy for a trainer comes out (`verify`,
`export`). docs/format.md describes every file.
"""
