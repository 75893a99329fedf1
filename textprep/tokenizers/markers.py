"""The tokens by which code models mark a repository's files, and the parts of an infill."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from textprep.config.steps import LayoutSettings
from textprep.errors import UsageError
from textprep.tokenizers.base import CannotEncode, Tokenizer

# The prefix's, the suffix's and the middle's, and any that ends the middle.
FIM_MARKERS = {
    "StarCoder": ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    "SantaCoder": ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    "Qwen": ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    "DeepSeek": ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    "Code Llama": ("▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"),
}
# Before a repository's name, and before each file.
GROUP_MARKERS = {
    "StarCoder": ("<repo_name>", "<file_sep>"),
    "Qwen": ("<|repo_name|>", "<|file_sep|>"),
}


class Markers(NamedTuple):
    """Either is empty if the settings do without it."""

    fim: tuple[str, ...]
    group: tuple[str, ...]


def find_markers(tokenizer: Tokenizer, settings: LayoutSettings) -> Markers:
    def find(
        flag: str, families: Mapping[str, tuple[str, ...]], other_way: str = ""
    ) -> tuple[str, ...]:
        for tokens in families.values():
            if None not in map(tokenizer.token_id, tokens):
                return tokens
        raise UsageError(
            f"{flag} needs markers, and the tokenizer has none of {', '.join(families)}. Add them "
            f"with {_adding(families['StarCoder'])}{other_way}."
        )

    fim: tuple[str, ...] = settings.fim_tokens if settings.fim else ()
    if lacking := tuple(token for token in fim if tokenizer.token_id(token) is None):
        raise UsageError(
            f"--fim-tokens names {lacking[0]!r}, which the tokenizer lacks. Correct it, or pass "
            f"{_adding(lacking)}."
        )
    if settings.fim and not fim:
        fim = find("--fim", FIM_MARKERS, ", or name its own with --fim-tokens")
    return Markers(fim, find("--group-by", GROUP_MARKERS) if settings.group_by else ())


def list_known_markers(tokenizer: Tokenizer) -> list[str]:
    """Also those that a job does without, since they mean as much to the model."""
    known = chain(*FIM_MARKERS.values(), *GROUP_MARKERS.values())
    return [token for token in known if tokenizer.token_id(token) is not None]


def _adding(tokens: tuple[str, ...]) -> str:
    return " ".join(f"--add-token {token!r}" for token in tokens)


def check_unspellable(tokenizer: Tokenizer, markers: list[str]) -> None:
    """A model could not tell a marker from a file that speaks of it."""
    for marker in markers:
        spelled = marker.replace("▁<", " <")
        try:
            ids = tokenizer.reference(False)([f"a{spelled}\n{spelled}".encode()]).values
        except CannotEncode:
            continue
        if tokenizer.token_id(marker) in ids:
            raise UsageError(
                f"Ordinary text gives the id of {marker!r} too, so it cannot be a marker. Choose "
                "other tokens, or give --tokenizer the model's tokenizer.json."
            )
