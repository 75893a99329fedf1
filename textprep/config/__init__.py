"""The settings of every job, and how they are read.

Flags, a job file or keywords go in, and one validated job comes out (`loading`). Each setting is a
field of a section, in `inputs`, `steps` or `sections`. `jobs` says which sections each command has,
and `keywords` gives the types as Python's callers may write them.
"""
