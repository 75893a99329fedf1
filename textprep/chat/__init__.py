"""Conversations to ids and a loss mask.

    record ─conversations─▶ messages ─template─▶ text ─encoding─▶ ids
                                         └─rendering─▶ trained spans ─encoding─▶ loss mask

Reading starts at `conversations`, which has `message_forms`, `marks` and `tables` behind it. The
driver starts at `rule`, and a worker at `encoding`. That goes on to `rendering`, which holds the
rules of the mask: `turns` finds the assistant's turns for it, and `locating` the data's texts.
"""

# What encoding counts, for the summary and its warnings.
EMPTY_ANSWER = "empty answer"  # conversations in which one is trained
LOST_REASONING = "lost reasoning"  # earlier answers that are context for that reason
TYPED = "typed "  # conversations, by the special token that stays text
