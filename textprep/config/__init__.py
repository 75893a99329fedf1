"""The settings of every job, and how they are read.

Flags, a job file or keywords go in, and one validated job comes out (`loading`). Each setting is a
field of a section in `sections`, and `keywords` gives its type as Python's callers may write it.
"""
