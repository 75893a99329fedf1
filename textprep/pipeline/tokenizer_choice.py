"""The tokenizer of a job that writes a dataset."""

from contextlib import suppress

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob
from textprep.dataset.manifest import load_manifest
from textprep.errors import DataError, UsageError
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import converted_tokenizer_of, tokenizer_of


def tokenizer_for(job: BuildJob | EvalSamplesJob) -> Tokenizer:
    tokenizer = tokenizer_of(job)
    if tokenizer.kind == "sentencepiece":
        if isinstance(job, BuildJob) and job.has_chat:  # `apply_chat_template` would convert it too
            with suppress(UsageError):  # it is a bare model, and `chat_tokenizer` will say so
                return converted_tokenizer_of(job)
        return _conversion_in_use(job) or tokenizer
    return tokenizer


def _conversion_in_use(job: BuildJob | EvalSamplesJob) -> Tokenizer | None:
    """A refresh must not change the ids of a dataset that was built with a converted model."""
    with suppress(DataError, UsageError):  # there is no dataset, or no conversion
        in_use = load_manifest(storage.absolute(job.output)).tokenizer
        if in_use.kind != "huggingface":
            return None
        converted = converted_tokenizer_of(job)
        if converted.fingerprint == in_use.fingerprint:
            converted.warnings = [
                "This dataset was built with transformers' conversion of the SentencePiece model, "
                "and keeps those ids. They can differ from the model's own, which a new --output "
                "would get. To keep them for good, give --tokenizer a copy of its tokenizer/."
            ]
            return converted
    return None
