"""Documents go in. Edited documents, and numbers about them, come out.

    records ─where, apply─▶ documents ─clean─▶ ─language─▶ ─quality─▶ ─classifier─▶ ─pii─▶ texts
                                                    └────────────┴───────────┴─▶ measures

Start at `plan`, which turns the settings into steps. A step that edits is part of the key of
a unit's tokens. One that measures has a result of its own in the cache. A `Check` holds a measure
to a threshold, which needs no text.
"""
