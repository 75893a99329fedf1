"""A model's labels, as users type and see them."""

from collections.abc import Collection

PREFIX = "__label__"
MOST_LISTED = 200  # which is room for all of CLD2's and lid.176's


def bare(label: str) -> str:
    return label.removeprefix(PREFIX)


def listed(labels: Collection[str]) -> str:
    """For a message. A model is someone else's file, so its labels may hold control characters."""
    first = sorted(labels)[:MOST_LISTED]
    shown = ", ".join(label if label.isprintable() else repr(label) for label in first)
    more = len(labels) - len(first)
    return f"{shown} and {more:,} more" if more else shown
