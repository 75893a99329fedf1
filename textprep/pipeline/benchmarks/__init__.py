"""`--decontaminate`: benchmarks go in, and a step that finds their items in documents comes out.

The driver lists the benchmarks (`naming`), reads their items (`items`, `sizing`), and leaves one
index of them all in the cache (`preparing`). The workers of a machine share that file's memory.
"""
