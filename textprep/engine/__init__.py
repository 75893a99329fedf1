"""Runs tasks: in this process, or on Ray Data.

A plain function and a list of small descriptors go in, and a small result for each comes out. The
data itself stays in the cache, which every worker sees.

`executor` chooses where a stage runs, `exchange` regroups rows by a key across tasks, and
`workspace` is what the stages of one run share.
"""
