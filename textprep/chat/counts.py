"""What is counted while conversations are encoded, for the summary and its warnings."""

EMPTY_ANSWER = "empty answer"  # conversations in which one is trained
LOST_REASONING = "lost reasoning"  # earlier answers that are context for that reason
TYPED = "typed "  # conversations, by the special token that stays text
