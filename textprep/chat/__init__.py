"""Conversations to ids and a loss mask.

    record ─conversations─▶ messages ─template─▶ text ─encoding─▶ ids
                                         └─rendering─▶ trained spans ─encoding─▶ loss mask

Reading starts at `conversations`, which has `message_forms`, `marks` and `tables` behind it. The
driver starts at `rule`, and a worker at `encoding`. That goes on to `rendering`, which holds the
rules of the mask: `turns` finds the assistant's turns for it, and `locating` the data's texts.

`samples` makes several of one conversation. `preferences` reads a prompt with its answers, and
`sides` encodes those, without a mask.
"""

SAMPLE_START = 2  # a further bit of a block's mask: see `samples.py`

# What encoding counts, for the summary and its warnings.
EMPTY_ANSWER = "empty answer"  # conversations in which one is trained
LOST_REASONING = "lost reasoning"  # earlier answers that are context for that reason
LEADING_SPACE = "leading space"  # preference records whose last answer starts with one
TYPED = "typed "  # conversations, by the special token that stays text
