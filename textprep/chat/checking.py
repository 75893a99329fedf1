"""Holds a seeded sample of every batch to transformers, and to the definition of the mask."""

import datetime
import os
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from textprep.arrays import Array
from textprep.chat.encoding import ConversationEncoder, EncodedChats
from textprep.chat.messages import BadConversation, Conversation
from textprep.chat.rendering import MaskedText
from textprep.chat.rule import ChatRule
from textprep.chat.turns import unproven
from textprep.patching import replaced
from textprep.tokenizers.base import Tokenizer

SHARE, LEAST = 0.001, 3  # of a batch's conversations
# The reference needs a second for a megabyte, so long conversations are checked more rarely.
LONG = 20_000  # characters
SHARE_OF_LONG = 0.005


class Sample:
    """Chooses the conversations to check, in the batches of one block."""

    def __init__(self, draw: random.Random, most_characters: int) -> None:
        self.draw, self.most_characters = draw, most_characters
        self._allowance = 0.0  # in characters of long conversations

    def of(self, sizes: dict[int, int]) -> list[int]:
        """`sizes` has the characters of each that could be checked."""
        short = [number for number, size in sizes.items() if size <= LONG]
        long = [number for number, size in sizes.items() if LONG < size <= self.most_characters]
        chosen = self.draw.sample(short, min(max(int(len(short) * SHARE), LEAST), len(short)))
        self._allowance += SHARE_OF_LONG * sum(sizes[number] for number in long)
        if long and self._allowance > 0:
            chosen.append(self.draw.choice(long))
            self._allowance -= sizes[chosen[-1]]
        return sorted(chosen)


class Reference:
    """transformers, with the tokenizer that the dataset will have."""

    def __init__(self, tokenizer: Tokenizer, rule: ChatRule) -> None:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        from transformers import PreTrainedTokenizerFast

        self.rule = rule
        with tempfile.TemporaryDirectory() as folder:
            for name, data in tokenizer.files.items():
                Path(folder, name).write_bytes(data)
            self.tokenizer: Any = PreTrainedTokenizerFast.from_pretrained(folder)

    def apply_template(
        self, conversation: Conversation, with_prompt: bool = False, tokenize: bool = True
    ) -> Any:
        from transformers.utils import chat_template_utils

        day = self.rule.date or datetime.date.min
        with replaced(chat_template_utils, datetime=SimpleNamespace(now=lambda: day)):
            return self.tokenizer.apply_chat_template(
                conversation.messages,
                conversation.tools,
                add_generation_prompt=with_prompt,
                tokenize=tokenize,
                return_dict=False,
                **{**self.rule.variables, **conversation.variables},
            )


class ChatCheck:
    def __init__(self, encoder: ConversationEncoder) -> None:
        self.encoder, self.reference = encoder, Reference(encoder.tokenizer, encoder.rule)

    def find_mistake(self, chats: EncodedChats, number: int, draw: random.Random) -> str | None:
        masked, ids = chats.masked[number], chats.passes[0].encoded.ids.at(number)
        try:
            if not self._agrees(masked, ids):
                return "apply_chat_template gives other ids for it"
        except Exception as error:
            return f"apply_chat_template fails on it ({str(error)[:200]})"
        try:
            self._check_a_turn(masked, draw)
        except BadConversation as problem:
            return f"{problem}. {problem.fix.removesuffix('.')}"
        return None

    def _agrees(self, masked: MaskedText, ids: Array) -> bool:
        """Of a long one, all of its text, and its ids up to a place where a text can be cut."""
        safe_cut, data = self.encoder.tokenizer.safe_cut, masked.text.encode()
        if not (cut := safe_cut and len(masked.text) > LONG and safe_cut.search(data, LONG)):
            return np.array_equal(self.reference.apply_template(masked.conversation), ids)
        text = self.reference.apply_template(masked.conversation, tokenize=False)
        start = self.reference.tokenizer.encode(
            data[: cut.end()].decode(), add_special_tokens=False
        )
        return text == masked.text and np.array_equal(start, ids[: len(start)])

    def _check_a_turn(self, masked: MaskedText, draw: random.Random) -> None:
        """What the trials showed of the generation prompt must hold for real messages too."""
        conversation = masked.conversation
        renderer = self.encoder.renderer_for(conversation)
        template, roles = renderer.template, [message["role"] for message in conversation.messages]
        numbers = [n for n in conversation.answers if n and roles[n - 1] != roles[n]]
        if template.has_tags or self.encoder.rule.loss == "all" or not numbers:
            return
        number = draw.choice(numbers)
        through_it = conversation.first(number + 1)
        try:
            prompted = template.render(conversation.first(number), with_prompt=True).text
            answered = template.render(through_it)
        except BadConversation:  # the template does not let a conversation end there
            return
        start, _ = renderer.turns.find(through_it, answered, through_it.answers)[-1][0]
        if answered.text.startswith(prompted) and start != len(prompted):
            raise unproven("the generation prompt depends on what the messages say", number + 1)
