"""Tells the special tokens that someone typed in a message from those that the template writes.

Each typed one is hidden behind a stand-in while the template runs. Then they change places: the
typed ones get their text back, and the template's get stand-ins, to which `offsets` gives ids.
"""

import json
import re
from collections.abc import Iterable
from itertools import accumulate, chain, pairwise

from textprep.chat.conversations import Conversation
from textprep.chat.messages import BadConversation, are_parts, content_of
from textprep.chat.template import Span

# Unicode keeps these two for a program's own use.
OPENER, CLOSER = "\ufdd0", "\ufdd1"
# The second form is what `tojson(ensure_ascii=true)` makes of the first.
STAND_IN = r"\ufdd0(\d+)\ufdd1|\\ufdd0(\d+)\\ufdd1"


def stand_in(number: int) -> str:
    return f"{OPENER}{number}{CLOSER}"


class TypedTokens:
    def __init__(self, special_tokens: Iterable[str]) -> None:
        self.tokens = sorted(special_tokens, key=lambda token: (-len(token), token))
        self._numbers = {token: number for number, token in enumerate(self.tokens)}
        self._token = re.compile("|".join(map(re.escape, self.tokens)) or "(?!)")
        self._token_or_stand_in = re.compile(f"{STAND_IN}|{self._token.pattern}")
        as_json = [json.dumps(token, ensure_ascii=False)[1:-1].encode() for token in self.tokens]
        self._token_in_json = re.compile(b"|".join(map(re.escape, as_json)) or b"(?!)")

    def first_in(self, conversation: Conversation, identity: bytes) -> str | None:
        if found := self._token_in_json.search(identity):
            return found[0].decode()
        for message in () if conversation.is_plain else conversation.messages:
            if across_parts := self._across_parts(message):
                return across_parts
        return None

    def _across_parts(self, message: dict[str, object]) -> str | None:
        found = are_parts(message.get("content")) and self._token.search(content_of(message))
        return found[0] if found else None

    def hidden(self, conversation: Conversation) -> Conversation:
        def hide(text: str) -> str:
            if re.search(STAND_IN, text):
                raise BadConversation(
                    "it has both a special token and the noncharacter U+FDD0",
                    "Remove one of them, or pass --special-tokens parse.",
                )
            return self._token.sub(lambda found: stand_in(self._numbers[found[0]]), text)

        messages = [
            own | {"content": content_of(own)} if self._across_parts(own) else own
            for own in conversation.messages
        ]
        return conversation._replace(messages=messages).with_each_text(hide)

    def swapped(self, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        def swap(found: re.Match[str]) -> str:
            if number := found[1] or found[2]:
                token = self.tokens[int(number)]
                return token if found[1] else json.dumps(token)[1:-1]
            return stand_in(self._numbers[found[0]])

        edges = [0, *chain(*spans), len(text)]
        parts = [self._token_or_stand_in.sub(swap, text[a:b]) for a, b in pairwise(edges)]
        moved = list(accumulate(map(len, parts)))[:-1]
        return "".join(parts), list(zip(moved[::2], moved[1::2], strict=True))
