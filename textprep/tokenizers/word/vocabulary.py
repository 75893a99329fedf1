"""A word vocabulary behind the tokenizer interface."""

import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Self

from textprep import storage
from textprep.errors import DataError
from textprep.tokenizers.base import Engine, Tokenizer
from textprep.tokenizers.word import file as word_file


class WordVocabulary(Tokenizer):
    kind = "word"
    reference_name = "textprep"
    reference_rate = 30e6
    defining_files = (word_file.NAME,)

    def __init__(self, files: Mapping[str, bytes], place: str = word_file.NAME) -> None:
        super().__init__(files)
        self.saved = saved = word_file.parse(self.files[word_file.NAME], place)
        self.tokens, self.model_max_length = saved.tokens, saved.model_max_length
        if saved.unknown_token is not None and saved.unknown_token not in saved.tokens:
            self.tokens = [*saved.tokens, saved.unknown_token]

    @classmethod
    def from_folder(cls, folder: str) -> Self:
        path = f"{folder}/{word_file.NAME}"
        if (data := storage.read_if_present(path)) is None:
            raise DataError(
                f"There is no {word_file.NAME} in {storage.shown(folder)}. "
                "Name a folder that `textprep train-words` or `WordTokenizer.save` wrote."
            )
        return cls({word_file.NAME: data}, storage.shown(path))

    @property
    def reference_release(self) -> object:
        return unicodedata.unidata_version

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self.tokens)}

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    @property
    def special_tokens(self) -> dict[str, int]:
        return {}

    @property
    def roles(self) -> dict[str, int]:
        return {}

    @property
    def unknown_id(self) -> int | None:
        return None if self.saved.unknown_token is None else self.ids[self.saved.unknown_token]

    def with_unknown_token(self, token: str) -> Tokenizer:
        if self.unknown_id is not None:
            return super().with_unknown_token(token)
        return type(self)(word_file.files_of(self.tokens, self.model_max_length, token))

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def token_bytes(self, token_id: int) -> bytes | None:
        return self.tokens[token_id].encode() if 0 <= token_id < len(self.tokens) else None

    def reference(self, parse_special: bool) -> Engine:
        # Whoever only decodes need not load Arrow.
        from textprep.tokenizers.word.engine import WordEngine

        return WordEngine(self.ids, self.unknown_id)
