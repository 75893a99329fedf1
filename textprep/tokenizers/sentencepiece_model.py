"""A SentencePiece model, run by `sentencepiece` itself, with the tokens that a config adds."""

import re
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from textprep.arrays import Ragged
from textprep.hashing import key_of, sha256
from textprep.tokenizers import sentencepiece_files
from textprep.tokenizers.base import ConfiguredTokenizer, Engine, NoFastEngine, Tokenizer
from textprep.tokenizers.configs import roles_in
from textprep.tokenizers.places import Folder
from textprep.tokenizers.sentencepiece_files import MODEL, AddedToken, processor_of


class SentencePieceTokenizer(ConfiguredTokenizer):
    kind = "sentencepiece"
    reference_name = "sentencepiece"
    defining_files = (MODEL,)  # and a part of the config: see `fingerprint`

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self._config: dict[str, Any] = self.settings
        self._added = sentencepiece_files.listed_tokens(self._config)
        # Whether text after a token gets the model's leading space, as a document does.
        self._restarts = self._config.get("legacy") is not False

    @classmethod
    def is_in(cls, folder: str, names: Set[str]) -> bool:
        return sentencepiece_files.plain_model_in(Folder(folder)) is not None

    @classmethod
    def from_folder(cls, folder: str) -> Tokenizer:
        return cls(sentencepiece_files.settled(Folder(folder)))

    @property
    def reference_release(self) -> object:
        return version(self.reference_name)  # its last number is the one that moves

    @cached_property
    def fingerprint(self) -> str:
        """Roles and chat templates change no id, so they are left out."""
        added = key_of(sorted(self._added.items()), self._restarts)
        return sha256([self.kind.encode(), sha256([self.files[MODEL]]).encode(), added.encode()])

    @cached_property
    def _processor(self) -> Any:
        return processor_of(self.files[MODEL])

    @cached_property
    def _tokens(self) -> dict[int, AddedToken]:
        """Those that the library never makes of text, and those that the config adds."""
        model = self._processor
        ids = (id_ for id_ in range(len(model)) if model.is_control(id_) or model.is_unknown(id_))
        return {id_: AddedToken(model.id_to_piece(id_), special=True) for id_ in ids} | self._added

    @cached_property
    def vocab_size(self) -> int:
        return max(len(self._processor), max(self._added, default=0) + 1)

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: id_ for id_, token in self._tokens.items() if token.special}

    @property
    def roles(self) -> dict[str, int]:
        ids = {role: self.token_id(token) for role, token in roles_in(self._config).items()}
        return {role: id_ for role, id_ in ids.items() if id_ is not None}

    @property
    def start_ids(self) -> list[int]:
        adds_start = self._config.get("add_bos_token") and "bos" in self.roles
        return [self.roles["bos"]] if adds_start else []

    @cached_property
    def unknown_id(self) -> int | None:
        model = self._processor
        return None if sentencepiece_files.falls_back_to_bytes(model) else int(model.unk_id())

    def token_id(self, token: str) -> int | None:
        return sentencepiece_files.id_of(token, self._processor, self._added)

    def token_bytes(self, token_id: int) -> bytes | None:
        if token_id in self._added:
            return self._added[token_id].content.encode()
        if not 0 <= token_id < len(self._processor):
            return None
        piece: str = self._processor.id_to_piece(token_id)
        if self._processor.is_byte(token_id):
            return bytes.fromhex(piece[3:5])  # of "<0x0A>"
        return piece.replace("▁", " ").encode()

    def with_special_tokens(self, added: Iterable[str]) -> Tokenizer:
        tokens, next_id = dict(self._added), self.vocab_size
        for text in dict.fromkeys(filter(None, added)):
            if (id_ := self.token_id(text)) is None:
                id_, next_id = next_id, next_id + 1
            tokens[id_] = replace(tokens.get(id_, AddedToken(text)), special=True)
        return type(self)(sentencepiece_files.files_of(self.files[MODEL], self._config, tokens))

    def fast_engine(self, parse_special: bool) -> Engine:
        raise NoFastEngine("a SentencePiece model runs in its own library")

    def reference(self, parse_special: bool) -> Engine:
        cut_out = {
            token.content: (id_, token)
            for id_, token in self._tokens.items()
            if parse_special or not token.special
        }
        encode_text = self._text_processor.encode
        if not cut_out:
            return lambda texts: Ragged.of_lists([encode_text(text) for text in texts])
        pattern = _pattern_of(token for _, token in cut_out.values())

        def encode(text: bytes) -> list[int]:
            parts = pattern.split(text.decode())
            stretches, found = parts[::2], [cut_out[content] for content in parts[1::2]]
            for index, (_, token) in enumerate(found):
                if token.lstrip:
                    stretches[index] = stretches[index].rstrip()
                if token.rstrip:
                    stretches[index + 1] = stretches[index + 1].lstrip()
            ids: list[int] = encode_text(stretches[0])
            for (id_, _), stretch in zip(found, stretches[1:], strict=True):
                ids += [id_, *self._encode_after_token(stretch)]
            return ids

        return lambda texts: Ragged.of_lists([encode(text) for text in texts])

    def _encode_after_token(self, text: str) -> Any:
        # A model that drops leading spaces keeps this one only as its own leading space.
        if self._restarts or (text[:1].isspace() and self._drops_spaces):
            return self._text_processor.encode(text)
        return self._continuing_processor.encode(text)

    @cached_property
    def _drops_spaces(self) -> bool:
        return not self._processor.normalize(" ")

    @cached_property
    def _text_processor(self) -> Any:
        if any(token.special and id_ < len(self._processor) for id_, token in self._added.items()):
            return self._edited_processor(leading_space=True)
        return self._processor

    @cached_property
    def _continuing_processor(self) -> Any:
        return self._edited_processor(leading_space=False)

    def _edited_processor(self, *, leading_space: bool) -> Any:
        """The library finds a user-defined piece in any text. A special one must stay text."""
        from sentencepiece import sentencepiece_model_pb2

        messages: Any = sentencepiece_model_pb2  # its classes are made as it is imported
        model = messages.ModelProto.FromString(self.files[MODEL])
        for id_ in self.special_tokens.values():
            piece = model.pieces[id_] if id_ < len(model.pieces) else None
            # A single character has no other spelling.
            if piece and piece.type == piece.USER_DEFINED and len(piece.piece) > 1:
                piece.type = piece.CONTROL
        model.normalizer_spec.add_dummy_prefix &= leading_space
        return processor_of(model.SerializeToString())


def _pattern_of(tokens: Iterable[AddedToken]) -> re.Pattern[str]:
    """Its `split` gives stretches of text, with one token between each two."""
    choices = []
    for token in sorted(tokens, key=lambda token: -len(token.content)):
        literal = re.escape(token.content)
        choices.append(rf"(?<!\w){literal}(?!\w)" if token.single_word else literal)
    return re.compile(f"({'|'.join(choices)})")
