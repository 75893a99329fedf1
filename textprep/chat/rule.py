"""A job's chat settings, resolved against its tokenizer and checked before any data is read.

Among the checks is that a model can learn to stop. That takes a token which ends the last turn, is
trained, and is one at which generation stops.
"""

import datetime
import json
import re
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import jinja2
from msgspec import Struct
from msgspec.structs import replace

from textprep import storage
from textprep.chat.messages import RESERVED, BadConversation, Conversation, Message
from textprep.chat.rendering import ChatRenderer
from textprep.chat.template import TAG, Template
from textprep.chat.template_capabilities import (
    ANSWER,
    ANSWERING,
    ARGUMENT,
    ASKING,
    OTHER,
    QUESTION,
    trial_call,
    trial_result,
)
from textprep.config.jobs import BuildJob
from textprep.errors import DataError, UsageError
from textprep.hashing import key_of
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.special_ids import find_token_id

DEFAULT, WITH_TOOLS = "default", "tool_use"  # transformers' names, where there are two templates
CLOCK = "strftime_now"
NEVER_STOPS = "so a model that is trained on this data would not learn to stop"
INSTRUCTION = {"role": "system", "content": OTHER}


class ChatRule(Struct, frozen=True):
    """All that decides a conversation's ids and mask, besides the vocabulary."""

    templates: dict[str, str]  # by name
    tokens: dict[str, str]  # such as `eos_token`, which templates use as variables
    date: datetime.date | None  # None if no template asks for it
    loss: str
    truncate_to: int | None
    variables: dict[str, Any] = {}  # the job's. A record's own come first
    keeps_reasoning: bool = True

    def renderer(self, name: str = DEFAULT) -> ChatRenderer:
        variables = self.tokens | self.variables
        template = Template(self.templates[name], variables, self.date or datetime.date.min)
        loss = "last" if self.loss == "each" else self.loss
        return ChatRenderer(template, loss, self.keeps_reasoning)

    @property
    def recorded(self) -> dict[str, object]:
        """For the manifest. The template itself is in the saved tokenizer."""
        sources = "".join(self.templates.values())
        used = {name: token for name, token in self.tokens.items() if name in sources}
        recorded: dict[str, object] = {
            "chat_template": key_of(self.templates, used),
            "loss": self.loss,
        }
        if self.date:
            recorded["chat_date"] = self.date.isoformat()
        if self.variables:
            recorded["chat_template_kwargs"] = self.variables
        if not self.keeps_reasoning:
            recorded["reasoning"] = False
        return recorded


def chat_tokenizer(job: BuildJob, tokenizer: Tokenizer) -> HuggingFaceTokenizer:
    """The one to save: with the template, and the tokens that the job names."""
    if not isinstance(tokenizer, HuggingFaceTokenizer):
        raise UsageError(
            f"{job.messages_flag or '--chat'} needs a tokenizer that transformers can apply a "
            f"template with, and this {tokenizer.kind} one is none. "
            "Give --tokenizer one with a tokenizer.json."
        )
    settings = {}
    for name in ("bos_token", "eos_token", "pad_token"):
        if (token := getattr(job, name)) is not None:
            find_token_id(tokenizer, token, f"--{name.replace('_', '-')}")
            settings[name] = token
    if job.chat_template:
        settings["chat_template"] = _read_template(job.chat_template)
    return tokenizer.with_settings(settings)


def chat_rule(job: BuildJob, tokenizer: HuggingFaceTokenizer) -> ChatRule:
    config = tokenizer.settings
    templates = _by_name(config.get("chat_template"))
    if DEFAULT not in templates and not job.has_preferences:  # whose strings need none
        message = "The tokenizer has no chat template. Give one with --chat-template FILE."
        raise UsageError(" ".join([message, *tokenizer.warnings]))  # they may say why
    tokens = {name: token for name, token in config.items() if name.endswith("_token")}
    place = (
        storage.shown(job.chat_template) if job.chat_template else "The tokenizer's chat template"
    )
    try:
        parsed = [Template(source, {}, job.chat_date) for source in templates.values()]
    except jinja2.TemplateSyntaxError as error:
        raise DataError(
            f"{place}, line {error.lineno}: not valid Jinja ({error.message}). Correct it."
        ) from None
    except (SyntaxError, RecursionError) as error:  # Python's, of what Jinja made of it
        raise DataError(f"{place} is not valid Jinja ({error}). Correct it.") from None
    names = {name for template in parsed for name in template.names}
    variables = job.chat_template_kwargs or {}
    if clashing := variables.keys() & RESERVED:
        raise UsageError(f"--chat-template-kwargs cannot set {min(clashing)!r}. Leave it out.")
    if unused := variables.keys() - names:
        close = get_close_matches(min(unused), sorted(names - RESERVED), n=1, cutoff=0.5)
        raise UsageError(
            f"The chat template has no variable {min(unused)!r} for --chat-template-kwargs to "
            f"set. {f'Did you mean {close[0]!r}?' if close else 'Leave it out.'}"
        )
    return ChatRule(
        templates,
        tokens,
        date=job.chat_date if CLOCK in names else None,
        loss=job.loss,
        truncate_to=job.seq_len if job.overflow == "truncate" else None,
        variables=variables,
        keeps_reasoning=job.reasoning,
    )


def _by_name(given: object) -> dict[str, str]:
    """A config holds one template, or a list of named ones."""
    if isinstance(given, list):
        given = {item.get("name"): item.get("template") for item in given if isinstance(item, dict)}
    named = given if isinstance(given, dict) else {DEFAULT: given}
    return {
        n: text for n in (DEFAULT, WITH_TOOLS) if isinstance(text := named.get(n), str) and text
    }


def _read_template(typed: str) -> object:
    path = storage.absolute(typed)
    name, entry = storage.shown(path), storage.status(path)
    if entry is None or entry.kind != "file":
        shown = name if len(typed) < 200 and "{" not in typed else "of that name"
        raise UsageError(
            f"There is no file {shown}. Give --chat-template the path of a Jinja file."
        )
    try:
        text = storage.read(path).decode("utf-8-sig")
        template = json.loads(text)["chat_template"] if path.lower().endswith(".json") else text
    except UnicodeDecodeError:
        raise DataError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{name} is no JSON object with a 'chat_template'. Correct it.") from None
    if DEFAULT not in _by_name(template) or "\0" in text:
        raise DataError(f"{name} holds no template in UTF-8. Save one there.")
    return template


class NeverStops(UsageError):
    pass


def check_template(rule: ChatRule) -> list[str]:
    """Raises where no conversation could get a right mask. Returns warnings."""
    renderer = rule.renderer()
    try:
        rendered = renderer.template.render(
            renderer.capabilities.convert(Conversation([ASKING, ANSWERING]))
        )
    except BadConversation:
        return []  # it may need a system prompt, say. The records will tell
    if QUESTION not in rendered.text or ANSWER not in rendered.text:
        raise UsageError(
            "The chat template does not write what the user and the assistant say. It must "
            "loop over `messages`, and write each one's `content`. Check --chat-template."
        )
    if rule.loss == "all":
        return []
    if renderer.template.has_tags and ANSWER not in rendered.tagged_text:
        raise UsageError(
            "The chat template's {% generation %} tags leave out the assistant's text, so none of "
            "it would be trained. Correct them, or remove them."
        )
    if QUESTION in rendered.tagged_text:
        raise UsageError(
            "The chat template's {% generation %} tags enclose the user's text too. Correct "
            "them, or pass --loss all to train on everything."
        )
    if renderer.template.has_tags or renderer.turns.usual.are_known:
        return []
    return [
        "The chat template has no plain loop over the messages, so each turn takes renders of "
        "its own, which is slow for long conversations. {% generation %} tags would spare them."
    ]


def stopping_settings(rule: ChatRule, tokenizer: HuggingFaceTokenizer) -> dict[str, object]:
    """What must change in the tokenizer's config. Raises `NeverStops` if nothing would do."""
    rule = replace(rule, loss="assistant")
    renderer = rule.renderer()
    ending = _trained_ending(renderer, ANSWERING)
    if ending is None:
        return {}
    settings: dict[str, object] = {}
    if not ending.strip():
        # As in GLM's, the next turn's first token may end this one. The last turn needs it too.
        ending = _trained_ending(renderer, ANSWERING, ASKING) or ""
        after_call = _trained_ending(renderer, trial_call(), trial_result()) or ""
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


def _trained_ending(renderer: ChatRenderer, *messages: Message) -> str | None:
    """What is trained after the text of the first. None if the template refuses them."""
    for start in ([ASKING], [INSTRUCTION, ASKING]):
        with suppress(BadConversation):
            _, text, spans, *_ = renderer.render(renderer.fit(Conversation([*start, *messages])))
            return re.split(f"{ANSWER}|{ARGUMENT}", text[spans[0][0] : spans[-1][1]])[-1]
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
