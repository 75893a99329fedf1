"""`--decontaminate`: benchmarks go in, and a step that finds their items in documents comes out.

The driver lists the benchmarks (`naming`), reads their records (`items`), and leaves one index of
them all in the cache (`preparing`). Workers map that file, so those of a machine share its memory.
"""
