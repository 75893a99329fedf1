# MOVED
# ruff: noqa
from textprep.dataset.manifest import TokenizerManifest as TokenizerManifest  # MOVED  # noqa  # fmt: skip
from textprep.dataset.manifest import load_tokenizer_manifest as load_tokenizer_manifest  # MOVED  # noqa  # fmt: skip
