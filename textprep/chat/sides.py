"""Preference records to the ids of their prompts and sides, cut where TRL's trainers cut.

The prompt is written alone, with the generation prompt, and again with each side. All three are
encoded whole. The prompt's ids are those that all start with, and a side's are the rest of its own.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.chat import TYPED
from textprep.chat.checking import Reference
from textprep.chat.encoding import EnginePass, fit_to_template
from textprep.chat.messages import BadConversation, Conversation
from textprep.chat.rendering import MaskedText
from textprep.chat.rule import DEFAULT, WITH_TOOLS, ChatRule
from textprep.chat.typed_tokens import TypedTokens
from textprep.config.sections import TokenizerSettings
from textprep.errors import UsageError
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.encoder import GuardedEngine
from textprep.tokenizers.huggingface import HuggingFaceTokenizer


class Written(NamedTuple):
    """The prompt alone, or with one side."""

    text: str
    form: Conversation | None = None  # what the template got, if there was one


class EncodedSides(NamedTuple):
    """By the records' numbers."""

    ids: dict[int, list[Array]]  # of the prompt alone, and with each side
    written: dict[int, list[Written]]  # those without typed tokens, which transformers would parse
    problems: dict[int, BadConversation]
    passes: list[tuple[EnginePass, list[int]]]  # each with the record of each of its texts
    counts: Counter[str]


class SideEncoder:
    def __init__(
        self, tokenizer: HuggingFaceTokenizer, settings: TokenizerSettings, rule: ChatRule
    ) -> None:
        self.tokenizer, self.settings, self.rule = tokenizer, settings, rule
        self._renderers = {name: rule.renderer(name) for name in rule.templates}
        self.engine = GuardedEngine(
            tokenizer, settings.model_copy(update={"special_tokens": "parse"})
        )
        self.typed = TypedTokens(
            tokenizer.special_tokens if settings.special_tokens == "text" else ()
        )
        self.start_ids = np.array(tokenizer.start_ids, np.uint32)

    def encode(self, records: dict[int, tuple[Conversation, bytes]]) -> EncodedSides:
        """Each comes with its identity."""
        result, typed = EncodedSides({}, {}, {}, [], Counter()), dict[int, list[Written]]()
        for number, (record, identity) in records.items():
            try:
                written, token = self._render(record, identity)
            except BadConversation as problem:
                result.problems[number] = problem
                continue
            (typed if token else result.written)[number] = written
            if token:
                result.counts[TYPED + token] += 1
        self._encode_texts(result.written, self.engine, None, result)
        if typed:
            self._encode_texts(typed, *self._with_stand_ins, result)
        return result

    def _render(self, record: Conversation, identity: bytes) -> tuple[list[Written], str | None]:
        """If it has a typed token, that is returned too, and the texts have stand-ins."""
        assert record.sides
        if record.sides.is_text:
            record, write = self._without_end_tokens(record), self._write_text
        elif self._renderers:
            name = WITH_TOOLS if record.tools and WITH_TOOLS in self._renderers else DEFAULT
            record, identity = fit_to_template(self._renderers[name], record, identity)

            def write(record: Conversation) -> list[Written]:
                return self._write_chat(record, name)
        else:
            raise BadConversation(
                "the record has messages, and the tokenizer has no chat template",
                "Give one with --chat-template FILE, or name the model's --tokenizer.",
            )
        if self.typed.may_be_in(record, identity):
            broken = write(self.typed.break_tokens(record))
            mended = [self.typed.mend_tokens(MaskedText(record, w.text, [])) for w in broken]
            if token := next((token for _, token in mended if token), None):
                pairs = zip(mended, broken, strict=True)
                return [Written(masked.text, w.form) for (masked, _), w in pairs], token
        return write(record), None

    def _write_chat(self, record: Conversation, template: str) -> list[Written]:
        renderer, (prompt, *sides) = self._renderers[template], record.split()
        written = []
        for side in sides or [[]]:
            whole = Conversation(
                [*prompt, *side], record.tools, record.variables, (), record.is_plain
            )
            form, text = renderer.render_unmasked(whole, len(prompt))
            written.append(Written(text, form))
        alone = form.first(len(prompt))
        text = renderer.template.render(alone, with_prompt=True).text
        return [Written(text, alone), *written[: len(sides)]]

    def _without_end_tokens(self, record: Conversation) -> Conversation:
        """A side gets one in any case."""
        if not (end := self.rule.tokens.get("eos_token")):
            raise BadConversation("the tokenizer has no end token", "Name one with --eos-token.")
        prompt, *sides = record.messages
        sides = [side | {"content": side["content"].removesuffix(end)} for side in sides]
        return record._replace(messages=[prompt, *sides], is_plain=False)

    def _write_text(self, record: Conversation) -> list[Written]:
        prompt, *sides = (message["content"] for message in record.messages)
        end = self.rule.tokens["eos_token"]
        return [Written(prompt), *(Written(prompt + side + end) for side in sides)]

    def _encode_texts(
        self,
        written: dict[int, list[Written]],
        engine: GuardedEngine,
        real_ids: Array | None,
        result: EncodedSides,
    ) -> None:
        while True:
            owners = [number for number in written for _ in written[number]]
            texts = [part.text.encode() for parts in written.values() for part in parts]
            try:
                encoded = engine.encode(texts)
                break
            except CannotEncode as refusal:
                number = owners[refusal.document]
                result.problems[number] = BadConversation(refusal.cause, refusal.fix)
                del written[number]
        result.passes.append((EnginePass(engine, texts, encoded), owners))
        values = encoded.ids.values if real_ids is None else real_ids[encoded.ids.values]
        each = iter(Ragged(values, encoded.ids.offsets).to_arrays())
        for number, parts in written.items():
            ids = [next(each) for _ in parts]
            if parts[0].form is None:  # the tokenizer starts a text, as a template does a chat
                ids = [np.concatenate([self.start_ids, some]) for some in ids]
            result.ids[number] = ids

    @cached_property
    def _with_stand_ins(self) -> tuple[GuardedEngine, Array]:
        tokenizer, real_ids = self.typed.with_stand_ins(self.tokenizer)
        return GuardedEngine(tokenizer, self.settings), real_ids

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.tokenizer, self.rule)

    def find_mistake(self, encoded: EncodedSides, number: int) -> str | None:
        pairs = zip(encoded.written[number], encoded.ids[number], strict=True)
        for place, ((text, form), ids) in enumerate(pairs):
            try:
                if form is None:
                    expected = self._reference.tokenizer(text)["input_ids"]
                else:
                    expected = self._reference.apply_template(form, with_prompt=not place)
            except Exception as error:
                return f"transformers fails on it ({str(error)[:200]})"
            if form is None and np.array_equal(expected[:-1], ids):
                raise UsageError(
                    "The tokenizer puts a token after every text, so a prompt's ids are not the "
                    "start of its sides'. Use `curate --preferences`, and let the trainer tokenize."
                )
            if not np.array_equal(expected, ids):
                return "transformers gives other ids for it"
        return None


def cut_off_prompt(ids: list[Array]) -> list[Array]:
    """From the prompt alone and with each side, to the prompt and each side."""
    prompt, *wholes = ids
    length = len(prompt)
    for whole in wholes:
        length = min(length, len(whole))
        if len(differing := np.flatnonzero(prompt[:length] != whole[:length])):
            length = differing[0]
    return [prompt[:length], *(whole[length:] for whole in wholes)]
