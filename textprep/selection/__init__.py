"""Which documents stay, in which split, and in what order.

    corpus blocks, and any measures of them ─filter─▶ drop lists ─group, shuffle─▶ groups

The corpus's tokenized blocks go in, and groups come out, each of which one task packs into shards.
Start at `steps.select`, and go on to `grouping.groups_of`. A new filter goes in `filters`.

No step here changes a block. A verdict is a drop list beside it, and whoever reads the block later
leaves out the documents that its lists name.
"""

# Raise it when the same blocks and settings would give other drop lists, samples or groups.
VERSION = 2
