"""The manifest of a folder that `train-bpe` or `train-words` wrote."""

from typing import Any

import msgspec

from textprep import storage
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import FORMAT_VERSION, MANIFEST, TRAINED, File, Input
from textprep.errors import DataError


class TokenizerManifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    kind: str = TRAINED
    vocab_size: int = 0
    settings: dict[str, Any] = {}
    files: list[File] = []
    ledger: Ledger | None = None
    inputs: list[Input] = []

    @property
    def command(self) -> str:
        """Only BPE training has a vocabulary size to set."""
        return "train-bpe" if "vocab_size" in self.settings else "train-words"


def load_tokenizer_manifest(folder: str) -> TokenizerManifest:
    """For a folder of which `load_manifest` has said that it holds a tokenizer."""
    path = f"{folder}/{MANIFEST}"
    try:
        manifest = msgspec.json.decode(storage.read(path), type=TokenizerManifest)
        if not manifest.files:
            raise ValueError("it lists no files")
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{storage.shown(path)} is not a valid tokenizer manifest ({error}). "
            "Restore it, or train again."
        ) from None
    return manifest
