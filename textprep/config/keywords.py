"""The settings as keyword arguments, spelled out so that editors and type checkers see them.

Each class mirrors a section of `sections`, which has the defaults, limits and descriptions. A test
holds the names and types here to those models.
"""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypeAlias, TypedDict

from textprep.config.steps import Extractor, Function

Path: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]  # one, or several
Size: TypeAlias = int | str  # bytes, or such as "256MB"
Count: TypeAlias = int | str  # or such as "2.5B"
Share: TypeAlias = float | str  # from 0 to 1, or such as "2%"


class ReadingKeywords(TypedDict, total=False):
    chat: bool
    messages_field: str
    preferences: bool
    plain_strings: bool
    text_field: str
    id_field: str | None
    records_field: str | None
    input_format: str | None
    code: bool
    text_mode: Literal["file", "line", "paragraph"]
    separator: str | None
    keep_newlines: bool
    encoding: str
    csv_separator: str | None
    csv_quotes: bool
    csv_escapes: Literal["quoted", "anywhere"] | None
    clean: Names
    on_error: Literal["fail", "skip"]
    max_rejected: Share
    max_record_size: Size
    max_nesting: int


class CorpusKeywords(ReadingKeywords, total=False):
    dataset: str | None
    dataset_config: str | None
    revision: str | None
    split: Names


class FilterKeywords(TypedDict, total=False):
    language: Names
    language_threshold: Share
    language_model: Path | None
    quality: Names
    thresholds: Mapping[str, float | Mapping[str, float]] | Names
    classifier: Path | None
    classifier_label: str | None
    min_score: float | str
    max_score: float | str | None


class CurationKeywords(FilterKeywords, total=False):
    blocklist: Path | Sequence[Path]
    url_field: str
    extract: Extractor | None
    where: Names | None
    apply: str | Function | Sequence[str | Function]
    apply_version: str | None
    apply_batch_size: int | None
    gpus: int
    steps: Sequence[Mapping[str, Any]]


class LayoutKeywords(TypedDict, total=False):
    group_by: str | None
    fim: Share
    fim_spm: Share
    fim_layout: Literal["megatron", "dolma"]
    fim_tokens: Names


class SourceKeywords(CorpusKeywords, CurationKeywords, LayoutKeywords, total=False):
    name: Required[str]
    inputs: Path | Sequence[Path] | Any  # or a dataset, of Ray Data or of `datasets`
    weight: float | None
    epochs: float | str | None
    balance: str | None
    temperature: float | None
    max_epochs: float | None
    validation: Share | None
    min_tokens: int | None


class PhaseKeywords(TypedDict, total=False):
    name: Required[str]
    token_budget: Required[Count]
    weights: Mapping[str, float]
    seq_len: int | None
    pack: Literal["concat", "best-fit", "pad", "none"] | None
    where: str | Mapping[str, str] | None
    min_tokens: int
    max_tokens: int | None


class JobKeywords(CorpusKeywords, total=False):
    allow_shrink: bool
    max_shrink: Share | None
    limit: Count | None
    executor: Literal["auto", "local", "ray", "inline"]
    workers: int | None
    address: str | None
    cache_dir: Path | None
    recheck: bool
    dry_run: bool
    strict: bool


class EncodingKeywords(TypedDict, total=False):
    tokenizer_pattern: str | None
    add_token: Names
    unknown_token: str | None
    special_tokens: Literal["text", "parse"]
    engine: Literal["auto", "reference"]
    max_uncut_size: Size


class SplitKeywords(EncodingKeywords, total=False):
    eos: bool
    bos: bool | None
    eos_token: str | None
    bos_token: str | None
    delimiter: Sequence[int] | str | None
    keep_delimiter: bool


class DatasetKeywords(JobKeywords, EncodingKeywords, total=False):
    tokenizer: Path
    shard_size: Size
    keep_versions: int
    max_dropped: Share | None


class SelectionKeywords(TypedDict, total=False):
    preset: str | None
    dedup: bool
    near_dedup: bool
    near_threshold: Share
    dedup_lines: int | None
    dedup_within: str | None
    top: Share | None
    by: str | None
    within: str | None
    decontaminate: Any  # a path, a Hub name or a `datasets.Dataset`, or a list of them
    decontaminate_field: Names
    max_too_short: Share
    shuffle: bool
    seed: int
    validation: Share
    validation_seed: int
    holdout: Share
    sources: Sequence[SourceKeywords]
    token_budget: Count | None


class CurateKeywords(JobKeywords, CurationKeywords, SelectionKeywords, total=False):
    format: Literal["parquet", "jsonl"]
    drop_field: Names
    shard_size: Size
    keep_versions: int
    max_dropped: Share | None


class BuildKeywords(
    DatasetKeywords, CurationKeywords, SelectionKeywords, LayoutKeywords, SplitKeywords, total=False
):
    mode: str | None
    pad_token: str | None
    pad_id: int | None
    pack: Literal["concat", "best-fit", "pad", "none"]
    seq_len: int
    overflow: Literal["split", "chop", "drop", "truncate"]
    chat_template: Path | None
    chat_template_kwargs: dict[str, Any] | None
    chat_date: datetime.date | str
    loss: Literal["assistant", "last", "each", "all"]
    reasoning: bool
    min_tokens: int
    format: str
    append: bool
    phases: Sequence[PhaseKeywords]


class SamplingKeywords(ReadingKeywords, EncodingKeywords, total=False):
    max_seq_length: int
    max_gen_length: int
    generation_length: int
    use_task_mask: bool
    use_multitask_encoding: bool
    unidirectional: bool
    mask_token: str | int
    gmask_token: str | int
    sop_token: str | int


class EvalSamplesKeywords(DatasetKeywords, SamplingKeywords, total=False):
    pass


class CompareKeywords(CorpusKeywords, CurationKeywords, total=False):
    sources: Sequence[SourceKeywords]
    sample_size: Size
    seed: int
    tokenizer_pattern: str | None
    special_tokens: Literal["text", "parse"]
    engine: Literal["auto", "reference"]
    max_uncut_size: Size


class BpeKeywords(TypedDict, total=False):
    special_token: Names
    allowed_special: Names
    pattern: str
    min_frequency: int
    max_token_bytes: int | None
    tie_break: Literal["first", "hf"]


class TrainBpeKeywords(JobKeywords, CurationKeywords, BpeKeywords, total=False):
    sources: Sequence[SourceKeywords]
    token_budget: Count | None
    vocab_size: Count
    merge_shards: int | None


class TrainWordsKeywords(JobKeywords, total=False):
    unknown_token: str | None
