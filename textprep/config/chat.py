"""The settings of conversations."""

import datetime
import json
from typing import Annotated, Literal

from pydantic import BeforeValidator, JsonValue

from textprep.config.base import Path, Section, setting

USUAL_MESSAGES_FIELD = "messages"


def _parsed(value: object) -> object:
    """A flag gives it as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError('it is no JSON object, such as {"enable_thinking": false}') from None


Variables = Annotated[dict[str, JsonValue] | None, BeforeValidator(_parsed)]


class Conversing(Section):
    """How records become conversations. Manifests name these only where they are set."""

    title = "Chat"
    chat: bool = setting(
        False,
        "Read each record as a conversation, for fine-tuning.",
        exclude_if=lambda chat: not chat,
    )
    messages_field: str = setting(
        USUAL_MESSAGES_FIELD,
        "The field that holds a conversation's list of messages. Write a.b for a nested one.",
        exclude_if=lambda field: field == USUAL_MESSAGES_FIELD,
    )


class Templating(Section):
    """How conversations become tokens."""

    title = "Chat"
    chat_template: Path | None = setting(
        None,
        "A Jinja template that writes a conversation as text. By default, the tokenizer's own.",
    )
    chat_template_kwargs: Variables = setting(
        None,
        "Variables for the chat template, as a JSON object. Those of a record come first.",
    )
    chat_date: datetime.date = setting(
        datetime.date(2026, 1, 1), "The date that a template takes for today, as YYYY-MM-DD."
    )
    loss: Literal["assistant", "last", "all"] = setting(
        "assistant",
        "Which tokens the model is trained on: those of the `assistant`, of its `last` turn, or "
        "`all`.",
    )
    reasoning: bool = setting(
        True, "Keep the reasoning of answers, whether it is in a field or in a think block."
    )
