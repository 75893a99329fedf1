"""`build --append`: a build of the new files alone, whose result is added to the manifest.

Start at `recipe`. `admission` decides whether a dataset may be appended to, `old_files` tells the
new files from those that it holds, `stored_documents` reads what it needs from the old shards, and
`joining` makes one manifest of the old and the new.
"""
