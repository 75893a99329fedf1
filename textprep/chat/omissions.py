"""What a conversation has that the model will not see as it may be meant. Each is counted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from textprep.chat.conversations import Conversation
from textprep.chat.messages import ASSISTANT, IN_PLACE_OF_CONTENT

if TYPE_CHECKING:
    from textprep.chat.habits import Habits

OMITTED_TOOLS, OMITTED_REASONING = "omitted tools", "omitted reasoning"
OMITTED_BESIDE_CALLS = "omitted text beside calls"
EMPTY_ANSWER = "empty answer"
TYPED = "typed "  # followed by the special token that stays text


def has_empty_answer(conversation: Conversation) -> bool:
    """It teaches the model to end its turn at once."""
    return any(
        message["role"] == ASSISTANT
        and message.get("content") == ""
        and not any(map(message.get, IN_PLACE_OF_CONTENT))
        for message in conversation.messages
    )


def omissions(conversation: Conversation, habits: "Habits") -> Iterator[str]:
    if conversation.tools and not habits.writes_tools:
        yield OMITTED_TOOLS
    has_reasoning = any(own.get("reasoning_content") for own in conversation.messages)
    if has_reasoning and not habits.writes_reasoning:
        yield OMITTED_REASONING
    if habits.left_out(conversation).text_beside_calls:
        yield OMITTED_BESIDE_CALLS
