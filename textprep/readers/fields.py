"""The fields of a record: those that hold text, and the names that make it a conversation.

`chat` reads conversations by these names. They lie here because they also tell a CSV's header.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

LISTS = ("messages", "conversations", "conversation")
QUESTIONS = ("instruction", "query", "question", "problem", "prompt", "input")
REPLIES = ("completion", "output", "response", "generation")
ANSWERS = (*REPLIES, "answer", "solution")  # beside a list of messages, these two are for grading
ADDITIONS = ("input", "context")  # to a question
REASONINGS = ("reasoning_content", "thinking")
# These belong to a question or its answer, but no convention says how they are joined to it.
BESIDE_QUESTION = ("choices", "options", "article", "passage")
UNPLACED = (*BESIDE_QUESTION, "reasoning", "explanation", "reflection", "corrected", "revision")

SYSTEMS = ("system", "system_prompt")
VARIABLES = "chat_template_kwargs"
MARKS = ("label", "kto_tag", "weight", "train", "loss", "loss_mask", "loss_weight", "loss_scale")
CHOSEN = (
    *("chosen", "chosen_messages", "chosen_response"),
    *("response_j", "positive_messages", "preferred_output"),
)
REJECTED = (
    *("rejected", "rejected_messages", "rejected_response"),
    *("response_k", "negative_messages", "non_preferred_output"),
)
# By the number of a preference record's sides: what it is, and TRL's names for those.
PREFERENCE_KINDS = ("prompts", "labelled examples", "pairs")
SIDE_NAMES = ((), ("completion",), ("chosen", "rejected"))
MEDIA = ("images", "image", "image_url", "image_path", "videos", "video", "audios", "audio")
UNUSUAL = frozenset(("history", *MARKS, *CHOSEN, *REJECTED, *MEDIA))
FOR_TEMPLATE = frozenset(("tools", "functions", VARIABLES, "enable_thinking"))
BESIDE_MESSAGES = UNUSUAL.union(FOR_TEMPLATE, SYSTEMS)

# Those whose lists and objects become part of a conversation. Each may also be JSON text.
FIELDS = (
    *dict.fromkeys((*LISTS, *QUESTIONS, *ANSWERS, *SYSTEMS)),
    *("history", "tools", "functions", VARIABLES, *CHOSEN, *REJECTED),
)
KNOWN = BESIDE_MESSAGES.union(FIELDS, ADDITIONS, REASONINGS, UNPLACED, ["instructions"])


def iter_texts(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each with the name of its field, such as "choices.text". A list adds nothing to a name."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from iter_texts(inner, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list):
        for inner in value:
            yield from iter_texts(inner, path)


def is_within(path: str, field: str) -> bool:
    return f"{path}.".startswith(f"{field}.")


def usual_name(key: object) -> str:
    return str(key).strip().lower().replace(" ", "_")


@lru_cache(256)
def known_fields(keys: tuple[str, ...]) -> Mapping[str, str]:
    """Each known field among them, with its key. That may be in any letter case."""
    found = {name: key for key in keys if (name := usual_name(key)) in KNOWN}
    return found | {key: key for key in keys if key in KNOWN}


def looks_like_conversation(keys: list[str]) -> bool:
    names = set(map(usual_name, keys))
    has_exchange = not (names.isdisjoint(QUESTIONS) or names.isdisjoint(ANSWERS))
    return has_exchange or not names.isdisjoint(LISTS)


def looks_like_preference(keys: list[str]) -> bool:
    return not set(map(usual_name, keys)).isdisjoint((*QUESTIONS, *LISTS, *CHOSEN))
