"""Runs a job's stages, and keeps what they have finished.

A stage is a plain function and a list of small items. `context` maps the one over the other: it
skips the items whose results the memo has, and gives the rest to an executor. The data itself stays
in the cache, which every worker sees. `exchange` regroups rows by a key across tasks.
"""
