"""`--add-token`."""

from collections.abc import Sequence

from textprep.errors import UsageError
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.huggingface import HuggingFaceTokenizer


def with_added_tokens(tokenizer: Tokenizer, tokens: Sequence[str]) -> Tokenizer:
    if not tokens:
        return tokenizer
    if not isinstance(tokenizer, HuggingFaceTokenizer):
        raise UsageError(f"--add-token needs a Hugging Face tokenizer, not a {tokenizer.kind} one.")
    return tokenizer.with_special_tokens(tokens)
