"""From what users type to a tokenizer. A new kind takes one module and one line in `KINDS`."""

import os
from collections.abc import Mapping
from pkgutil import resolve_name

from textprep import storage
from textprep.config.sections import Tokenizing
from textprep.errors import DataError, UsageError
from textprep.tokenization import rank_file
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.huggingface import HuggingFaceTokenizer

# In the order in which a folder is tried.
KINDS = {
    "sentinel": "textprep.tokenization.sentinel.vocabulary:SentinelVocabulary",
    "word": "textprep.tokenization.word.vocabulary:WordVocabulary",
    "huggingface": "textprep.tokenization.huggingface:HuggingFaceTokenizer",
    "tiktoken": "textprep.tokenization.rank_file:TiktokenTokenizer",
}


def class_of(kind: str) -> type[Tokenizer]:
    if kind not in KINDS:
        raise DataError(
            f"The dataset's tokenizer is of the unknown kind {kind!r}. Upgrade textprep."
        )
    found: type[Tokenizer] = resolve_name(KINDS[kind])
    return found


def restore(kind: str, files: Mapping[str, bytes]) -> Tokenizer:
    return class_of(kind)(files)


def is_name(typed: str) -> bool:
    """Whether it names a published tokenizer, and not a place on this machine."""
    if not storage.is_local(typed) or typed.startswith(("/", ".", "~")):
        return False
    if typed.endswith((".json", ".tiktoken")) or os.path.isfile(typed):
        return False
    # A folder that happens to be called gpt2, such as an earlier output, hides nothing.
    return not (os.path.isdir(typed) and any(map(_is_tokenizer_file, os.listdir(typed))))


def _is_tokenizer_file(name: str) -> bool:
    return name.startswith(("tokenizer.", "tokenizer_", "vocab.")) or any(
        name in class_of(kind).defining_files for kind in KINDS
    )


def load_tokenizer(typed: str, pattern: str | None = None) -> Tokenizer:
    path = storage.absolute(typed)
    entry = None if is_name(typed) else storage.status(path)
    if entry and entry.kind == "file" and not path.lower().endswith(".json"):
        return rank_file.TiktokenTokenizer.from_file(path, pattern)
    if pattern:
        raise UsageError(
            f"--tokenizer-pattern is for rank files, and --tokenizer {typed!r} is none."
        )
    if is_name(typed):
        if typed in rank_file.NAMES:
            return rank_file.TiktokenTokenizer.from_name(typed)
        return HuggingFaceTokenizer.from_hub(typed)
    if entry is None:
        raise UsageError(f"There is no tokenizer at {storage.shown(path)}. Check --tokenizer.")
    if entry.kind != "folder":
        return HuggingFaceTokenizer.from_folder(*path.rsplit("/", 1))
    present = {child.name for child in storage.children(path)}
    for kind in map(class_of, KINDS):
        if kind.is_in(path, present):
            return kind.from_folder(path)
    return HuggingFaceTokenizer.from_folder(path)


def tokenizer_of(settings: Tokenizing) -> Tokenizer:
    loaded = load_tokenizer(settings.tokenizer, settings.tokenizer_pattern)
    return loaded.with_special_tokens(settings.add_token) if settings.add_token else loaded
