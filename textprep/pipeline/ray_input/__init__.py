"""A Ray dataset as a job's input. Its rows go in, and Arrow files in the cache come out.

Ray keeps neither the order of rows nor the edges of blocks, so the files must follow from the rows
alone. Each row is hashed, an exchange sorts the rows by their hashes, and fixed ranges of hashes
become files. The same rows then give the same files, whose tokens a later run finds in the cache.
"""
