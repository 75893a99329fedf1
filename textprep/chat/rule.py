"""A job's chat settings, resolved against its tokenizer."""

import datetime
import json
from difflib import get_close_matches
from typing import Any

import jinja2
from msgspec import Struct

from textprep import storage
from textprep.chat.conversations import RESERVED
from textprep.chat.template import Template
from textprep.config.jobs import BuildJob
from textprep.errors import DataError, UsageError
from textprep.hashing import key_of
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.special_ids import id_of

DEFAULT, WITH_TOOLS = "default", "tool_use"  # transformers' names, where there are two templates
CLOCK = "strftime_now"


class ChatRule(Struct, frozen=True):
    """All that decides a conversation's ids and mask, besides the vocabulary."""

    templates: dict[str, str]  # by name
    tokens: dict[str, str]  # such as `eos_token`, which templates use as variables
    date: datetime.date | None  # None if no template asks for it
    loss: str
    truncate_to: int | None
    variables: dict[str, Any] = {}  # the job's. A record's own come first
    keeps_reasoning: bool = True

    def template(self, name: str) -> Template:
        variables = self.tokens | self.variables
        return Template(self.templates[name], variables, self.date or datetime.date.min)

    @property
    def recorded(self) -> dict[str, object]:
        """For the manifest. The template itself is in the saved tokenizer."""
        used = {n: own for n, own in self.tokens.items() if n in "".join(self.templates.values())}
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
            f"--chat needs a tokenizer that transformers can apply a template with, and this "
            f"{tokenizer.kind} one is none. Give --tokenizer one with a tokenizer.json."
        )
    settings = {}
    for name in ("bos_token", "eos_token", "pad_token"):
        if (token := getattr(job, name)) is not None:
            id_of(tokenizer, token, f"--{name.replace('_', '-')}")
            settings[name] = token
    if job.chat_template:
        settings["chat_template"] = _read_template(job.chat_template)
    return tokenizer.with_settings(settings)


def chat_rule(job: BuildJob, tokenizer: HuggingFaceTokenizer) -> ChatRule:
    config = tokenizer.settings
    templates = _by_name(config.get("chat_template"))
    if DEFAULT not in templates:
        message = "The tokenizer has no chat template. Give one with --chat-template FILE."
        raise UsageError(" ".join([message, *tokenizer.warnings]))  # they may say why
    tokens = {name: own for name, own in config.items() if name.endswith("_token")}
    place = (
        storage.shown(job.chat_template) if job.chat_template else "The tokenizer's chat template"
    )
    try:
        names = {n for own in templates.values() for n in Template(own, {}, job.chat_date).names}
    except jinja2.TemplateSyntaxError as error:
        raise DataError(
            f"{place}, line {error.lineno}: not valid Jinja ({error.message}). Correct it."
        ) from None
    except (SyntaxError, RecursionError) as error:  # Python's, of what Jinja made of it
        raise DataError(f"{place} is not valid Jinja ({error}). Correct it.") from None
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
        given = {own.get("name"): own.get("template") for own in given if isinstance(own, dict)}
    named = given if isinstance(given, dict) else {DEFAULT: given}
    return {n: own for n in (DEFAULT, WITH_TOOLS) if isinstance(own := named.get(n), str) and own}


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
