"""The tokenizer of a job that writes a dataset, as it is run and saved."""

from contextlib import suppress
from typing import Any

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob
from textprep.dataset.folder import tokenizer_files
from textprep.dataset.manifest import load_manifest, require_tokens
from textprep.errors import DataError, UsageError
from textprep.tokenizers.base import ConfiguredTokenizer, Tokenizer
from textprep.tokenizers.configs import config_naming, roles_in
from textprep.tokenizers.loading import converted_tokenizer_of, restore, tokenizer_of

# BERT's and RoBERTa's configs leave these roles to their class, and --add-token names no role.
USUAL_ROLES = {"[MASK]": "mask", "<mask>": "mask", "[CLS]": "cls", "[SEP]": "sep", "[UNK]": "unk"}


def tokenizer_for(job: BuildJob | EvalSamplesJob) -> Tokenizer:
    tokenizer = tokenizer_of(job)
    if not isinstance(job, BuildJob):
        return tokenizer
    if job.has_chat and tokenizer.kind == "sentencepiece":  # as `apply_chat_template` would
        with suppress(UsageError):  # it is a bare model, and `chat_tokenizer` will say so
            tokenizer = converted_tokenizer_of(job)
    if job.append:
        tokenizer = _as_stored(tokenizer, job)
    return _with_roles(tokenizer, job) if isinstance(tokenizer, ConfiguredTokenizer) else tokenizer


def stored_settings(job: BuildJob) -> dict[str, Any] | None:
    """The tokenizer's config in the dataset that the job appends to, if there is one."""
    stored = _stored(job) if job.append else None
    return stored.settings if isinstance(stored, ConfiguredTokenizer) else None


def _stored(job: BuildJob) -> Tokenizer | None:
    output = storage.absolute(job.output)
    try:
        record = require_tokens(load_manifest(output), output).tokenizer
        return restore(record.kind, tokenizer_files(output, record))
    except DataError:  # there is no dataset yet, or the append will say what is damaged
        return None


def _as_stored(tokenizer: Tokenizer, job: BuildJob) -> Tokenizer:
    """Over the same vocabulary, an append keeps the dataset's roles, special tokens and rules."""
    stored = _stored(job)
    if not isinstance(stored, ConfiguredTokenizer):
        return tokenizer
    if isinstance(tokenizer, ConfiguredTokenizer) and tokenizer.fingerprint == stored.fingerprint:
        return tokenizer.with_settings(config_naming(roles_in(stored.settings)))
    if not stored.special_tokens.keys() >= set(job.add_token) or any(
        stored.token_bytes(id_) != tokenizer.token_bytes(id_) for id_ in range(stored.vocab_size)
    ):
        return tokenizer  # the append refuses it
    stored.warnings = [
        f"{storage.shown(job.tokenizer)} has the dataset's vocabulary, but other special tokens or "
        "rules. So that all ids agree, the append used the dataset's own tokenizer/."
    ]
    return stored


def _with_roles(tokenizer: ConfiguredTokenizer, job: BuildJob) -> Tokenizer:
    """Trainers take the pad, mask and end token from the saved tokenizer."""
    special, present = tokenizer.special_tokens, tokenizer.roles
    by_id = {id_: token for token, id_ in special.items()}
    roles = {r: token for token, r in USUAL_ROLES.items() if token in special and r not in present}
    pad = job.pad_token if job.pad_id is None else by_id.get(job.pad_id)
    if "mask" in roles.keys() | present.keys() and "pad" not in present and job.pad_id is None:
        pad = pad or job.eos_token or by_id.get(present.get("eos", -1))  # as the rows are padded
    for role, token in {"bos": job.bos_token, "eos": job.eos_token, "pad": pad}.items():
        # transformers would make an ordinary token special, and then cut text at it.
        if token is not None and token in special:
            roles[role] = token
    return tokenizer.with_settings({f"{role}_token": token for role, token in roles.items()})
