"""Makes sure, before any data is read, that a model can learn to stop from what a template writes.

That takes a token which ends the last turn, is trained, and is one at which generation stops.
"""

import json
import re
from contextlib import suppress

from msgspec.structs import replace

from textprep.chat import trials
from textprep.chat.conversations import Conversation
from textprep.chat.messages import INSTRUCTING, BadConversation, Message
from textprep.chat.rule import DEFAULT, ChatRule
from textprep.chat.template import TAG
from textprep.chat.trials import ANSWER, ANSWERING, ASKING, OTHER, QUESTION
from textprep.chat.writing import Writer
from textprep.errors import UsageError
from textprep.tokenizers.huggingface import HuggingFaceTokenizer

NEVER_STOPS = "so a model that is trained on this data would not learn to stop"
INSTRUCTION = trials.says(INSTRUCTING[0], OTHER)


class NeverStops(UsageError):
    pass


def check_template(rule: ChatRule) -> list[str]:
    """Raises where no conversation could get a right mask. Returns warnings."""
    writer = Writer(rule, DEFAULT)
    try:
        rendered = writer.template.render(writer.habits.reformed(Conversation([ASKING, ANSWERING])))
    except BadConversation:
        return []  # it may need a system prompt, say. The records will tell
    if QUESTION not in rendered.text or ANSWER not in rendered.text:
        raise UsageError(
            "The chat template does not write what the user and the assistant say. It must "
            "loop over `messages`, and write each one's `content`. Check --chat-template."
        )
    if rule.loss == "all":
        return []
    tagged = "".join(rendered.text[start:end] for start, end in rendered.tagged)
    if writer.template.has_tags and ANSWER not in tagged:
        raise UsageError(
            "The chat template's {% generation %} tags leave out the assistant's text, so none of "
            "it would be trained. Correct them, or remove them."
        )
    if QUESTION in tagged:
        raise UsageError(
            "The chat template's {% generation %} tags enclose the user's text too. Correct "
            "them, or pass --loss all to train on everything."
        )
    if writer.template.has_tags or writer.masker.finder.usual.are_known:
        return []
    return [
        "The chat template has no plain loop over the messages, so each turn takes renders of "
        "its own, which is slow for long conversations. {% generation %} tags would spare them."
    ]


def stopping_settings(rule: ChatRule, tokenizer: HuggingFaceTokenizer) -> dict[str, object]:
    """What must change in the tokenizer's config. Raises `NeverStops` if nothing would do."""
    rule = replace(rule, loss="assistant")
    writer = Writer(rule, DEFAULT)
    ending = _ending(writer, ANSWERING)
    if ending is None:
        return {}
    settings: dict[str, object] = {}
    if not ending.strip():
        # As in GLM's, the next turn's first token may end this one. The last turn needs it too.
        ending = _ending(writer, ANSWERING, ASKING) or ""
        after_call = _ending(writer, trials.calls(), trials.result()) or ""
        after_call = "".join(re.findall(rf"(?:{TAG})\Z", after_call))
        settings["chat_template"] = _with_last_ending(rule, ending, after_call or ending)
    if not ending.strip():
        raise NeverStops(
            f"The chat template writes no token that ends the assistant's turn, {NEVER_STOPS}. "
            "Give a --chat-template that writes one, such as {{ eos_token }}."
        )
    ids = tokenizer.reference(parse_special=True)([ending.encode()]).values.tolist()
    added_ids = [id_ for id_ in ids if id_ in tokenizer.added_ids]
    if {tokenizer.roles.get("eos"), *tokenizer.end_candidates} & set(added_ids):
        return settings
    if not (added := list(filter(str.strip, map(tokenizer.name_of, added_ids)))):
        raise NeverStops(
            f"The chat template ends a turn with {ending.strip()!r}, which is no special token of "
            f"the tokenizer, {NEVER_STOPS}. Use the template's own --tokenizer, or add its tokens "
            "with --add-token."
        )
    if "pad" not in tokenizer.roles and "eos" in tokenizer.roles:  # rows are padded with that
        settings["pad_token"] = tokenizer.name_of(tokenizer.roles["eos"])
    return settings | {"eos_token": added[-1]}


def _ending(writer: Writer, *messages: Message) -> str | None:
    """What is trained after the text of the first. None if the template refuses them."""
    for start in ([ASKING], [INSTRUCTION, ASKING]):
        with suppress(BadConversation):
            _, text, spans, *_ = writer.write(writer.fit(Conversation([*start, *messages])))
            return re.split(f"{ANSWER}|{trials.ARGUMENT}", text[spans[0][0] : spans[-1][1]])[-1]
    return None


def _with_last_ending(rule: ChatRule, after_text: str, after_call: str) -> object:
    """The templates, as a config holds them. What they write with a generation prompt stays."""
    addition = (
        "{{ '' if add_generation_prompt or messages[-1].role != 'assistant' else "
        f"{json.dumps(after_call, ensure_ascii=False)} if messages[-1].tool_calls else "
        f"{json.dumps(after_text, ensure_ascii=False)} }}}}"
    )
    templates = [
        {"name": name, "template": re.sub(r"\r?\n\Z", "", source) + addition}  # as Jinja trims it
        for name, source in rule.templates.items()
    ]
    return templates if len(templates) > 1 else templates[0]["template"]
