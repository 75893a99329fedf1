"""The settings of conversations."""

import datetime
from typing import Literal

from textprep.config.base import Path, Section, setting

USUAL_MESSAGES_FIELD = "messages"


class Conversing(Section):
    """How records become conversations. Manifests name these only where they are set."""

    title = "Chat"
    chat: bool = setting(
        False, "Each record is a conversation, not a text.", exclude_if=lambda chat: not chat
    )
    messages_field: str = setting(
        USUAL_MESSAGES_FIELD,
        "The field with the list of messages; a.b if nested.",
        exclude_if=lambda field: field == USUAL_MESSAGES_FIELD,
    )


class Templating(Section):
    """How conversations become tokens."""

    title = "Chat"
    chat_template: Path | None = setting(None, "A Jinja file. Else the tokenizer's own template.")
    chat_date: datetime.date = setting(
        datetime.date(2026, 1, 1), "What a template takes for today, as YYYY-MM-DD."
    )
    loss: Literal["assistant", "last", "all"] = setting(
        "assistant", "Train on the assistant's turns, on its last one, or on every token."
    )
