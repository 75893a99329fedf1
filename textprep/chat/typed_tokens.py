"""Tells the special tokens that someone typed in a message from those that the template writes.

While the template runs, each typed one has a character in it that breaks it. Then they are mended,
and the template's own are replaced by stand-ins. A copy of the tokenizer that takes special tokens
as text encodes the result, and the stand-ins' ids are replaced by the real ones.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise

import numpy as np
import tokenizers

from textprep.arrays import Array
from textprep.chat.messages import (
    CLOSER,
    BadConversation,
    Conversation,
    Message,
    Span,
    block_end,
    content_of,
    reasoning_start,
    with_content,
)
from textprep.chat.rendering import MaskedText
from textprep.tokenizers.configs import ADDED_TOKEN_FLAGS
from textprep.tokenizers.huggingface import HuggingFaceTokenizer

BREAK = "\ufdd0"  # Unicode keeps it for a program's own use
BREAKS = r"\ufdd0|\\+ufdd0"  # as JSON or Python's `repr` may escape it
STAND_IN = "\uf8fd{}\uf8fc"  # for private use. The fast engines know these
OUR_CHARACTERS = re.compile(rf"{BREAKS}|\uf8fd")


class TypedTokens:
    def __init__(self, special_tokens: Iterable[str]) -> None:
        self.tokens = sorted(special_tokens, key=lambda token: (-len(token), token))
        self._stand_ins = {token: STAND_IN.format(n) for n, token in enumerate(self.tokens)}
        any_token = "|".join(map(re.escape, self.tokens)) or "(?!)"
        self._token = re.compile(any_token)
        self._written_token = re.compile(f"(?:{any_token})(?!{BREAKS})")
        as_json = [json.dumps(token, ensure_ascii=False)[1:-1].encode() for token in self.tokens]
        self._token_in_json = re.compile(b"|".join(map(re.escape, as_json)) or b"(?!)")

        # What comes next may complete a token: another part, or the template's own text.
        self._unfinished = {token[:size] for token in self.tokens for size in range(1, len(token))}
        firsts = "|".join(sorted({re.escape(token[0]) for token in self.tokens})) or "(?!)"
        self._longest = max(map(len, self.tokens), default=0)
        self._first = re.compile(firsts)
        rest = rf'(?=([^"]{{0,{4 * self._longest}}}?)(?:\s|\\[nrt])*")'  # in bytes
        self._end_in_json = re.compile(f"({firsts}){rest}".encode())

    def may_be_in(self, conversation: Conversation, identity: bytes) -> bool:
        """A quick test, on its JSON."""
        if self._token_in_json.search(identity):
            return True
        return not conversation.is_plain and any(
            (first + rest).decode() in self._unfinished
            for first, rest in self._end_in_json.findall(identity)
        )

    def break_tokens(self, conversation: Conversation) -> Conversation:
        whole = conversation._replace(untrained_parts=())
        changed = whole.with_each_text(self._break_text)
        for number in conversation.answers:
            changed.messages[number] = self._with_whole_tags(
                conversation.messages[number], changed.messages[number]
            )
        parts = []
        for number, start, end in conversation.untrained_parts:
            content = content_of(changed.messages[number])
            parts.append(
                (number, _shift_past_breaks(start, content), _shift_past_breaks(end, content))
            )
        return changed._replace(untrained_parts=tuple(parts))

    def _with_whole_tags(self, answer: Message, broken: Message) -> Message:
        """The tags of an answer's think block are meant as tokens."""
        content = content_of(answer)
        if not (end := block_end(content)):
            return broken
        start = reasoning_start(content)
        reasoning, reply = map(
            self._break_text, (content[start : end - len(CLOSER)], content[end:])
        )
        return with_content(broken, f"{content[:start]}{reasoning}{CLOSER}{reply}")

    def _break_text(self, text: str) -> str:
        if OUR_CHARACTERS.search(text):
            raise BadConversation(
                "it has both a special token and the character U+FDD0 or U+F8FD",
                "Remove one of them, or pass --special-tokens parse.",
            )
        cuts = [0, *sorted({start + 1 for start in self._starts(text)}), len(text)]
        return BREAK.join(text[start:end] for start, end in pairwise(cuts))

    def _starts(self, text: str) -> Iterator[int]:
        start = 0
        while found := self._token.search(text, start):  # one may lie within another
            yield found.start()
            start = found.start() + 1
        end = len(text.rstrip())
        for first in self._first.finditer(text, max(end - self._longest, 0), end):
            if text[first.start() : end] in self._unfinished:
                yield first.start()

    def mend_tokens(self, masked: MaskedText) -> tuple[MaskedText, str | None]:
        """With stand-ins for the template's tokens. Also returns the first typed token, if any."""
        text = masked.text
        edges = sorted({0, *chain(*masked.spans, *masked.barred), len(text)})
        pieces = [self._with_stand_ins(text[start:end]) for start, end in pairwise(edges)]
        moved = dict(zip(edges, accumulate(map(len, pieces), initial=0), strict=True))

        def move(spans: Iterable[Span]) -> list[Span]:
            return [(moved[start], moved[end]) for start, end in spans]

        text, barred = "".join(pieces), tuple(move(masked.barred))
        typed = self._token.search(text)
        return masked._replace(text=text, spans=move(masked.spans), barred=barred), typed and typed[
            0
        ]

    def _with_stand_ins(self, text: str) -> str:
        text = self._written_token.sub(lambda token: self._stand_ins[token[0]], text)
        return re.sub(BREAKS, "", text)

    def with_stand_ins(self, tokenizer: HuggingFaceTokenizer) -> tuple[HuggingFaceTokenizer, Array]:
        """Also returns the real id for each of the new tokenizer's."""
        backend = tokenizer.new_backend()
        added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
        flags = (*ADDED_TOKEN_FLAGS, "normalized")
        backend.add_tokens(
            [
                tokenizers.AddedToken(
                    stand_in, **{flag: getattr(added[token], flag) for flag in flags}
                )
                for token, stand_in in self._stand_ins.items()
            ]
        )
        extended = HuggingFaceTokenizer.of(backend, {})
        real_ids = np.arange(extended.vocab_size, dtype=np.uint32)
        ids = {token.content: id_ for id_, token in backend.get_added_tokens_decoder().items()}
        for token, stand_in in self._stand_ins.items():
            real_ids[ids[stand_in]] = ids[token]
        return extended, real_ids


def _shift_past_breaks(at: int, broken: str) -> int:
    """From a place in a text to the same place once it has its breaks."""
    for found in re.finditer(BREAK, broken):
        at += found.start() <= at
    return at
