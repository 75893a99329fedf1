"""The public sentinel tokenizer, as transformers knows tokenizers. Workers never import this."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from transformers.tokenization_python import PreTrainedTokenizer

from textprep import storage
from textprep.errors import StorageError, UsageError
from textprep.tokenizers.sentinel_vocabulary import (
    COUNT,
    DICTIONARY,
    RANKS,
    UNKNOWN_ID,
    SentinelSettings,
    SentinelVocabulary,
    default_dictionary,
)

FilePath: TypeAlias = str | os.PathLike[str]


class _OverwrittenSymbol(str):
    """Keeps its id on the way through transformers, where its spelling now leads to another."""

    token_id: int


class SentinelTokenizer(PreTrainedTokenizer):
    """AST-T5's tokenizer: cl100k_base, a fairseq dictionary, and `<sen000>`, `<sen001>`, ...

    Without `ranks_path`, tiktoken finds cl100k_base by name. Other keywords, such as `eos_token`
    and `model_max_length`, are those of transformers.
    """

    vocab_files_names = {"dict_path": DICTIONARY, "ranks_path": RANKS}  # noqa: RUF012

    def __init__(
        self,
        dict_path: FilePath | None,
        n_sentinel_tokens: int = 0,
        ranks_path: FilePath | None = None,
        **kwargs: Any,
    ) -> None:
        if dict_path is None:
            raise UsageError(
                f"There is no {DICTIONARY} in {kwargs.get('name_or_path') or 'the arguments'}. "
                "Give dict_path; SentinelTokenizer.write_default_dictionary makes one."
            )
        settings = SentinelSettings.of({**kwargs, COUNT: n_sentinel_tokens})
        self._vocabulary = SentinelVocabulary.from_files(
            _absolute(dict_path), None if ranks_path is None else _absolute(ranks_path), settings
        )
        for token_id, token in kwargs.get("added_tokens_decoder", {}).items():
            if token_id < self.vocab_size and self._vocabulary.symbols[token_id] != str(token):
                raise UsageError(
                    f"{str(token)!r} was saved with id {token_id}, which now has another symbol. "
                    f"Load the tokenizer with the dictionary and {COUNT} that it was saved with."
                )
        layout = {"special_tokens_pattern": "eos", "token_type_ids_pattern": "all_zeros"}
        super().__init__(**kwargs | settings.as_options() | layout)  # type: ignore[no-untyped-call]

    @staticmethod
    def write_default_dictionary(path: FilePath) -> None:
        """Write a full dictionary, whose symbol for rank r is `t<r>`."""
        storage.write(_absolute(path), [default_dictionary()])

    @property
    def n_sentinel_tokens(self) -> int:
        return self._vocabulary.settings.sentinels

    @property
    def vocab_size(self) -> int:
        return self._vocabulary.vocab_size

    def get_vocab(self) -> dict[str, int]:
        return self._vocabulary.ids | self._added_tokens_encoder

    def __len__(self) -> int:
        # transformers counts symbols, which are fewer than ids where one is overwritten.
        return max(self.vocab_size, max(self._added_tokens_decoder, default=0) + 1)

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        ids = self._vocabulary.ids
        # transformers numbers new tokens from the count of symbols.
        if len(ids) < self.vocab_size and any(str(token) not in ids for token in new_tokens or []):
            raise UsageError(
                "Tokens cannot be added to a dictionary that repeats a symbol. "
                "Use spare sentinels in their place."
            )
        return super()._add_tokens(new_tokens, special_tokens)

    def _follow_roles(self) -> None:
        """A role can be assigned at any time, as in `tokenizer.pad_token = "</s>"`."""
        settings = SentinelSettings.of({**self.special_tokens_map, COUNT: self.n_sentinel_tokens})
        if settings != self._vocabulary.settings:
            self._vocabulary = self._vocabulary.with_settings(settings)

    def tokenize(self, text: str, **kwargs: Any) -> list[str]:  # type: ignore[override]
        self._follow_roles()
        if kwargs.get("split_special_tokens", self.split_special_tokens):
            return self._ordinary_symbols([_encode_lossily(text)])[0]
        if len(self) > self.vocab_size:  # transformers cuts out what add_tokens added
            return super().tokenize(text, **kwargs)
        return self._tokenize(text)

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        parts = self._vocabulary.cut_out.split(_encode_lossily(text))
        symbols, *stretches = self._ordinary_symbols(parts[::2])
        for cut_out, stretch in zip(parts[1::2], stretches, strict=True):
            symbols += [cut_out.decode(), *stretch]
        return symbols

    def _ordinary_symbols(self, texts: list[bytes]) -> list[list[str]]:
        encoded = self._vocabulary.reference(False)(texts).to_arrays()
        return [list(map(self._convert_id_to_token, ids.tolist())) for ids in encoded]

    def _convert_id_to_token(self, index: int) -> str:
        token_id = index if 0 <= index < self.vocab_size else UNKNOWN_ID
        symbol = self._vocabulary.symbols[token_id]
        if self._vocabulary.ids[symbol] != token_id:
            symbol = _OverwrittenSymbol(symbol)
            symbol.token_id = token_id
        return symbol

    def _convert_token_to_id(self, token: str) -> int:
        return self._vocabulary.ids.get(token, UNKNOWN_ID)

    def _convert_token_to_id_with_added_voc(self, token: str) -> int:
        if isinstance(token, _OverwrittenSymbol):
            return token.token_id
        return self._added_tokens_encoder.get(token, self._convert_token_to_id(token))

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        sentinels, mask = self._vocabulary.sentinel_ids, []
        for ids in [token_ids_0] if token_ids_1 is None else [token_ids_0, token_ids_1]:
            mask += [*(int(int(id_) in sentinels) for id_ in ids), 1]
        return mask

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._decode(list(map(self._convert_token_to_id_with_added_voc, tokens)))

    def _decode(
        self,
        token_ids: int | Sequence[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> str:
        ids = [token_ids] if isinstance(token_ids, int) else list(map(int, token_ids))
        if skip_special_tokens:
            sentinels = self._vocabulary.sentinel_ids
            skipped = {id_ for id_ in self.all_special_ids if id_ not in sentinels}
            ids = [id_ for id_ in ids if id_ not in skipped]
        return b"".join(map(self._token_bytes, ids)).decode(errors="ignore")

    def _token_bytes(self, token_id: int) -> bytes:
        if (known := self._vocabulary.token_bytes(token_id)) is not None:
            return known
        return str(self._added_tokens_decoder.get(token_id, "")).encode()

    def save_vocabulary(
        self, save_directory: FilePath, filename_prefix: str | None = None
    ) -> tuple[str]:
        return (self._save_file(DICTIONARY, save_directory, filename_prefix),)

    def save_pretrained(
        self,
        save_directory: FilePath,
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        self._follow_roles()  # refuses roles that could not be loaded again
        try:
            os.makedirs(save_directory, exist_ok=True)  # transformers only logs a file in the way
        except OSError as error:
            raise StorageError(
                f"Cannot make the folder {save_directory} ({error.strerror}). Choose another path."
            ) from None
        return super().save_pretrained(
            save_directory, legacy_format, filename_prefix, push_to_hub, **kwargs
        )

    def _save_pretrained(
        self,
        save_directory: FilePath,
        file_names: tuple[str, ...],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
    ) -> tuple[str, ...]:
        saved = super()._save_pretrained(save_directory, file_names, legacy_format, filename_prefix)
        ranks = self._save_file(RANKS, save_directory, filename_prefix)
        return (*filter(os.path.exists, saved), ranks)

    def _save_file(self, name: str, folder: FilePath, prefix: str | None) -> str:
        if not os.path.isdir(folder):
            raise StorageError(f"Cannot save {name}: {folder} is not a folder. Make it first.")
        path = os.path.join(folder, f"{prefix}-{name}" if prefix else name)
        storage.write(os.path.abspath(path), [self._vocabulary.files[name]])
        return path


def _absolute(path: FilePath) -> str:
    return storage.absolute(os.fspath(path))


def _encode_lossily(text: str) -> bytes:
    """A lone surrogate becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
