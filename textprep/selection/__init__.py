"""Which documents stay, in which split, and in what order.

    blocks ─filter, find copies─▶ drop lists ─validation, mixing─▶ ─grouping, shuffling─▶ groups

Nothing here changes a block. A verdict is a drop list beside it, and whoever reads the block later
leaves out the documents that its lists name. Start at `blocks`.
"""

# Raise it when the same blocks and settings would give other drop lists, samples or groups.
VERSION = 4
