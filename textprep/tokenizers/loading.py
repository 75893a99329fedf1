"""From what users type to a tokenizer. A new kind takes one module and one line in `KINDS`."""

import json
import os
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from textprep import storage
from textprep.config.sections import TokenizerSettings
from textprep.errors import DataError, UsageError
from textprep.tokenizers import configs, older_files, rank_file, recognition, sentencepiece_model
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.huggingface import (
    DEFINITION,
    HuggingFaceTokenizer,
    load_converted,
    load_definition,
)
from textprep.tokenizers.places import WHAT_TO_NAME, Folder, HubRepository, Place
from textprep.tokenizers.sentencepiece_model import SentencePieceTokenizer

# In the order in which a folder is tried.
KINDS = {
    "sentinel": "textprep.tokenizers.sentinel_vocabulary:SentinelVocabulary",
    "word": "textprep.tokenizers.word_vocabulary:WordVocabulary",
    "huggingface": "textprep.tokenizers.huggingface:HuggingFaceTokenizer",
    "tiktoken": "textprep.tokenizers.rank_file:TiktokenTokenizer",
    "sentencepiece": "textprep.tokenizers.sentencepiece_model:SentencePieceTokenizer",
}
# These two also come from the Hub, so `_from_place` loads them.
PUBLISHED_KINDS = (HuggingFaceTokenizer, SentencePieceTokenizer)
OTHER_PARTS = {
    *("config.json", "generation_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "tiktoken_config.json", "manifest.json"),
    *("tokenizer_vocab.json", "tokenizer_merges.txt", "words.json", "dict.txt"),
}


def load_job_tokenizer(settings: TokenizerSettings) -> Tokenizer:
    return extend_tokenizer(
        load_tokenizer(settings.tokenizer, settings.tokenizer_pattern), settings
    )


def load_tokenizer(typed: str, pattern: str | None = None) -> Tokenizer:
    """`typed` is a published name, or the path or URL of a file or a folder."""
    if is_published_name(typed):
        _refuse_pattern(typed, pattern)
        if typed in rank_file.NAMES:
            return rank_file.TiktokenTokenizer.from_name(typed)
        return _from_hub(typed)
    path = storage.absolute(typed)
    if (entry := storage.status(path)) is None:
        raise UsageError(f"There is no tokenizer at {storage.shown(path)}. Check --tokenizer.")
    if entry.kind == "folder":
        _refuse_pattern(typed, pattern)
        return _from_folder(Folder(path))
    folder, _, name = path.rpartition("/")
    return _from_file(Folder(folder), name, pattern)


def extend_tokenizer(loaded: Tokenizer, settings: TokenizerSettings) -> Tokenizer:
    """With the tokens of --add-token and --unknown-token."""
    tokenizer = loaded.with_special_tokens(settings.add_token) if settings.add_token else loaded
    if settings.unknown_token is not None:
        tokenizer = tokenizer.with_unknown_token(settings.unknown_token)
    tokenizer.warnings, tokenizer.end_candidates = loaded.warnings, loaded.end_candidates
    return tokenizer


def load_converted_tokenizer(settings: TokenizerSettings) -> Tokenizer:
    """transformers' conversion of a SentencePiece folder, which can apply a chat template."""
    typed = settings.tokenizer
    place = HubRepository(typed) if is_published_name(typed) else Folder(storage.absolute(typed))
    return extend_tokenizer(load_converted(place), settings)


def restore_tokenizer(kind: str, files: Mapping[str, bytes]) -> Tokenizer:
    """From the copy that a dataset holds."""
    return tokenizer_class(kind)(files)


def tokenizer_class(kind: str) -> type[Tokenizer]:
    if kind not in KINDS:
        raise DataError(
            f"The dataset's tokenizer is of the unknown kind {kind!r}. Upgrade textprep."
        )
    found: type[Tokenizer] = resolve_name(KINDS[kind])
    return found


def is_published_name(typed: str) -> bool:
    """Whether it names a published tokenizer, and not a place on this machine."""
    if not storage.is_local(typed) or typed.startswith(("/", ".", "~")):
        return False
    if typed.endswith((".json", ".tiktoken")) or os.path.isfile(typed):
        return False
    # A folder that happens to be called gpt2, such as an earlier output, hides nothing.
    return not (os.path.isdir(typed) and _holds_tokenizer(typed))


def _holds_tokenizer(folder: str) -> bool:
    return any(map(_is_tokenizer_file, os.listdir(folder))) or bool(
        sentencepiece_model.find_models(Folder(storage.absolute(folder)))
    )


def _is_tokenizer_file(name: str) -> bool:
    return name.startswith(("tokenizer.", "tokenizer_", "vocab.", "tekken")) or any(
        name in tokenizer_class(kind).defining_files for kind in KINDS
    )


def _refuse_pattern(typed: str, pattern: str | None) -> None:
    if pattern:
        raise UsageError(
            f"--tokenizer-pattern is for rank files, and --tokenizer {typed!r} is none."
        )


def _from_hub(name: str) -> Tokenizer:
    try:
        return _from_place(HubRepository(name))
    except UsageError as error:
        if not os.path.isdir(name):
            raise
        raise UsageError(f"{error} For the folder of this name, write ./{name}") from None


def _from_folder(folder: Folder) -> Tokenizer:
    for kind in map(tokenizer_class, KINDS):
        if kind.is_in(folder.location, folder.names):
            if kind in PUBLISHED_KINDS:
                break
            return kind.from_folder(folder.location)
    return _from_place(folder)


def _from_place(place: Place) -> Tokenizer:
    tokenizer: Tokenizer
    if place.read(DEFINITION) is not None:
        tokenizer = load_definition(place)
    elif sentencepiece_model.find_plain_model(place):
        tokenizer = sentencepiece_model.load_with_configs(place)
    else:
        tokenizer = older_files.load(place)
    has_template = b'"chat_template"' in tokenizer.files.get(configs.CONFIG, b"")
    if "eos" not in tokenizer.roles or has_template:
        tokenizer.end_candidates = configs.read_end_candidates(place)
    tokenizer.warnings = list(dict.fromkeys(place.warnings))
    return tokenizer


def _from_file(folder: Folder, name: str, pattern: str | None) -> Tokenizer:
    shown = f"{folder.shown}/{name}"
    if name == DEFINITION:
        _refuse_pattern(shown, pattern)
        return _from_place(folder)
    head = folder.head(name)
    recognition.refuse_foreign(shown, head)
    if recognition.is_rank_file(head) or name.endswith(".tiktoken"):
        return rank_file.TiktokenTokenizer.from_file(f"{folder.location}/{name}", pattern)
    _refuse_pattern(shown, pattern)
    if recognition.is_sentencepiece(head):
        return sentencepiece_model.load_model_file(folder, name)
    if head.lstrip().startswith(b"{") or name.lower().endswith(".json"):
        keys = _read_keys(folder, name)
        if not keys or isinstance(keys.get("model"), dict):
            return load_definition(folder, name)
        if isinstance(keys.get("config"), dict) and "vocab" in keys:
            return rank_file.parse_tekken(folder.read(name) or b"", shown)
    return _from_part(folder, name)


def _read_keys(folder: Folder, name: str) -> dict[str, Any]:
    """Empty for a damaged file, about which `tokenizers` has more to say."""
    try:
        return dict(json.loads(folder.read(name) or b""))
    except (ValueError, TypeError, RecursionError):
        return {}


def _from_part(folder: Folder, name: str) -> Tokenizer:
    """For a file that is no tokenizer by itself."""
    if name in (older_files.VOCABULARY, older_files.MERGES, older_files.WORD_PIECES):
        tokenizer = _from_folder(folder)
        older_files.check_is_part_of(tokenizer, folder, name)
        return tokenizer
    if name == configs.CONFIG:
        return _from_folder(folder)
    if name in OTHER_PARTS:
        raise UsageError(
            f"{folder.shown}/{name} is no tokenizer by itself. Give --tokenizer its folder."
        )
    if pair := older_files.pair_names(name):
        return older_files.load_pair(folder, *pair)
    if name.endswith(older_files.WORD_PIECES):
        raise older_files.word_list_error(folder, name)
    raise DataError(f"{folder.shown}/{name} is no kind of tokenizer that is known. {WHAT_TO_NAME}")
