"""Finished work, kept so that a rerun need not repeat it.

    tables and token columns ─write─▶ cache files ─read─▶ the same, checked
                                        ▲
                  small descriptors (`StoredTable`, `Block`) travel in their place

A task puts tables and tokens in, and gets descriptors out, which it hands to the driver. A later
task turns a descriptor back into data, or raises `CacheMiss`. Losing the cache costs only time.

`blocks` is the file format, `bundles` stores lists of blocks, and `gathering` copies rows out of
them. `memo` remembers what tasks returned, `repair` makes again what is missing, and `gc` frees it.
"""
