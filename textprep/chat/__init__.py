"""Conversations to ids and a loss mask.

    record ─conversations─▶ messages ─template─▶ text ─encoding─▶ ids
                                         └─training─▶ trained stretches ─masks─▶ loss mask

Start at `encoding`, and go on to `writing`. `training` holds the rules of the mask: `spans` finds
the assistant's turns for it, and `places` the data's texts. `habits`, `delimiters` and `endings`
learn how a template writes, by trying it on the made-up conversations of `trials`. `checking` holds
a sample of the result to transformers.
"""
