"""`manifest.json`: the truth about a dataset. It holds nothing that a fresh build would not.

Users' scripts read it, so its keys stay. A key that came later has a default, by which the older
forms are read, and is left out where it says nothing, so that no version's id changes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import add
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import astuple, replace

from textprep import storage
from textprep.config.evaluation import Kind
from textprep.dataset.breakdown import Breakdown
from textprep.dataset.ledger import Ledger
from textprep.errors import DataError, UsageError, suggest
from textprep.readers.fields import PREFERENCE_KINDS, SIDE_NAMES

FORMAT_VERSION = 1
# Each is only for what older readers would misread. Version 1 takes records for damage and ignores
# masks, and version 2 would join a prompt and its sides, and part a repository's files.
WITH_MASKS, NEWEST_VERSION = 2, 3
MANIFEST = "manifest.json"
PHASES = "phases.json"  # in its place, in a folder that has a dataset for each phase
TRAINED = "tokenizer"  # the `kind` of a trained tokenizer's manifest, which has other fields
MASK_SUFFIX = ".mask"  # a byte for each id and no header, which is how OLMo-core reads one

Count = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
# A manifest may come from anywhere, so it can name nothing outside its folder.
Name = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,200}\Z")]
RelativePath = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,200}(/\w[\w.-]{0,200}){0,3}\Z")]

# The default of a field that only some kinds have, which keeps it out of the others' files.
# Its type is left open, so that code which knows the kind need not test each field.
BY_KIND: Any = UNSET


class File(Struct):
    path: RelativePath
    sha256: str
    bytes: Count


class Shard(File):
    rows: Count
    tokens: Count  # padding apart
    documents: Count  # those that start here
    index: File
    companions: list[File] = []
    joined_documents: Count | UnsetType = UNSET  # with --group-by, where `documents` are files

    @property
    def files(self) -> list[File]:
        return [File(self.path, self.sha256, self.bytes), *self.companions, self.index]

    @property
    def content(self) -> tuple[str, ...]:
        """Equal for shards that give equal samples. Any other companion follows from these."""
        masks = [file.sha256 for file in self.companions if file.path.endswith(MASK_SUFFIX)]
        return self.sha256, self.index.sha256, *masks


class DropFile(File):
    reasons: dict[str, Count]  # how many documents it lists for each
    # The file and record of its first row, if its rows are in corpus order and of one source.
    first: tuple[str, Count] | None = None


class HashFile(File):
    # The dedup step in the middle of `[[steps]]` whose documents it lists. Else the written ones,
    # of which "split keys" and "comparisons" name other hashes than their own.
    step: str | UnsetType = UNSET


class Split(Struct):
    rows: Count
    tokens: Count
    documents: Count
    shards: list[Shard]

    @classmethod
    def of(cls, shards: list[Shard]) -> "Split":
        rows, tokens, documents = (
            sum(getattr(shard, name) for shard in shards)
            for name in ("rows", "tokens", "documents")
        )
        return cls(rows, tokens, documents, shards)


class Layout(Struct, frozen=True, omit_defaults=True):
    """All that is needed to write or read a shard."""

    format: str
    dtype: Literal["uint16", "uint32", "int32"]
    seq_len: Annotated[int, Meta(gt=0, le=1 << 24)] | None  # None: one document a row
    bos_id: Count | None
    eos_id: Count | None
    pad_id: Count | None
    tokenizer_name: str | None = None  # for formats whose files hold it
    has_mask: bool = False  # whether each token also says if it is trained on
    has_sides: bool = False  # whether each row is a prompt and its sides, end to end
    has_groups: bool = False  # whether the index says which of its pieces are joined


class PreferenceCounts(Struct, frozen=True, omit_defaults=True):
    """Of the records that were written, each once. A length is in tokens, or else in bytes."""

    chosen_longer: Count = 0
    rejected_longer: Count = 0
    equally_long: Count = 0
    with_margin: Count = 0
    good: Count = 0
    bad: Count = 0
    contradicting: Count = 0  # those that another has with the opposite verdict

    def __add__(self, other: "PreferenceCounts") -> "PreferenceCounts":
        return PreferenceCounts(*map(add, astuple(self), astuple(other)))

    @property
    def pairs(self) -> int:
        return self.chosen_longer + self.rejected_longer + self.equally_long

    @property
    def kind(self) -> str:
        return PREFERENCE_KINDS[len(self.sides)]

    @property
    def sides(self) -> tuple[str, ...]:
        return SIDE_NAMES[2 if self.pairs else 1 if self.good or self.bad else 0]


class Samples(Struct, frozen=True):
    """What the rows of an evaluation dataset are."""

    kind: Kind
    max_seq_length: Count
    blank_id: Count
    sop_id: Count
    is_single_token: bool | None  # for multiple choice


class TokenizerRecord(Struct):
    name: str | None  # None for one that was given by path
    kind: str
    fingerprint: Name
    vocab_size: Count
    files: list[File]


class Input(Struct, omit_defaults=True):
    path: str
    bytes: Count
    xxh128: list[str]  # one for each range that the file was read in


class BenchmarkRecord(Struct):
    """One benchmark of `--decontaminate`."""

    name: str
    items: Count
    too_short: Count  # items that were not looked for
    inputs: list[Input]
    origin: dict[str, str | bool]  # of a Hub dataset
    items_found: Count = 0
    documents_dropped: Count = 0
    found_bits: bytes = b""  # which items, so that an append counts none of them twice

    @property
    def found(self) -> list[int]:
        packed = np.frombuffer(self.found_bits, np.uint8)
        found: list[int] = np.flatnonzero(np.unpackbits(packed)).tolist()
        return found

    def with_finds(self, items: Sequence[int], documents: int) -> Self:
        is_found = np.zeros(self.items, np.bool_)
        is_found[list(items)] = True
        count, bits = int(is_found.sum()), np.packbits(is_found).tobytes().rstrip(b"\0")
        return replace(self, items_found=count, documents_dropped=documents, found_bits=bits)


class BalancedValue(Struct):
    """The documents of a source that have one value in the field of its `balance`."""

    value: str | None
    tokens_available: Count
    tokens_taken: Count
    epochs: float

    @classmethod
    def of(cls, value: str | None, available: int, taken: int) -> Self:
        return cls(value, available, taken, round(taken / available, 4))


class SourceRecord(Struct):
    """One source of a mix. The paths of its files start with its name."""

    name: str
    settings: dict[str, Any]
    documents_read: Count
    text_bytes: Count
    tokens_encoded: Count = BY_KIND  # records have none of this and what follows
    tokens_wanted: Count = BY_KIND  # for train, as is what follows
    tokens_written: Count = BY_KIND
    epochs: float = BY_KIND
    tokens_trained: Count | UnsetType = UNSET  # where the dataset has a loss mask
    balance: list[BalancedValue] | UnsetType = UNSET  # the largest first
    tokens_available: Count | UnsetType = UNSET  # only in the summary of a dry run

    @classmethod
    def with_nothing_read(cls, name: str, settings: dict[str, Any]) -> Self:
        return cls(name, settings, 0, 0, 0, 0, 0, 0.0)


class EarlierVersion(Struct):
    """A version that `--append` has added to. Its shards are the first ones of each split."""

    version: str
    shards: dict[Name, Count]


KINDS_WITH_FIELD = {
    "layout": ["tokens", "evaluation"],
    "tokenizer": ["tokens", "evaluation"],
    "samples": ["evaluation"],
    "format": ["records"],
    "text_field": ["records"],
    "fields": ["records"],
}
TOKEN_FIELDS_OF_SOURCE = ("tokens_encoded", "tokens_wanted", "tokens_written", "epochs")


class Manifest(Struct, kw_only=True):
    """Of `build`, `eval-samples` or `curate`. Of records, a row is a record and tokens count 0.

    The fields' order is the file's, and a version's id follows from the file's bytes.
    """

    format_version: int = BY_KIND  # by default the oldest that serves
    kind: Literal["tokens", "evaluation", "records"] = "tokens"
    layout: Layout = BY_KIND
    samples: Samples | UnsetType = UNSET
    format: Literal["parquet", "jsonl"] = BY_KIND
    text_field: str = BY_KIND
    fields: dict[str, str] = BY_KIND  # each column's Arrow type; JSON Lines have none
    settings: dict[str, Any]
    tokenizer: TokenizerRecord = BY_KIND
    ledger: Ledger
    rejected: File | None = None
    dropped: list[DropFile] | UnsetType = UNSET  # they list the other documents that went
    filters: File | UnsetType = UNSET  # JSON, with a `FilterRecord` for each threshold
    benchmarks: list[BenchmarkRecord] | UnsetType = UNSET
    breakdown: Breakdown | UnsetType = UNSET
    preferences: PreferenceCounts | UnsetType = UNSET
    sources: list[SourceRecord] = []
    splits: dict[Name, Split]
    inputs: list[Input]
    hashes: list[HashFile] | UnsetType = UNSET  # for a later append to find copies
    hashes_of: Literal["ids"] | UnsetType = UNSET  # else they are of the texts
    # Oldest first. It is empty after a first `--append`.
    appended_to: list[EarlierVersion] | UnsetType = UNSET

    def __post_init__(self) -> None:
        for name, kinds in KINDS_WITH_FIELD.items():
            if (self.kind in kinds) == (getattr(self, name) is UNSET):
                raise ValueError(
                    f"`{name}` belongs to the kind {' or '.join(kinds)}, and to no other"
                )
        for source in self.sources if self.has_tokens else ():
            if any(getattr(source, name) is UNSET for name in TOKEN_FIELDS_OF_SOURCE):
                raise ValueError(f"the source {source.name!r} lacks its counts of tokens")
        if self.format_version is BY_KIND:
            is_plain = self.has_tokens and not self.layout.has_mask
            self.format_version = FORMAT_VERSION if is_plain else WITH_MASKS
            if self.has_sides or (self.has_tokens and self.layout.has_groups):
                self.format_version = NEWEST_VERSION

    @property
    def has_tokens(self) -> bool:
        return self.kind != "records"

    @property
    def has_sides(self) -> bool:
        return self.has_tokens and self.layout.has_sides

    @property
    def tokenizer_files(self) -> list[File]:
        return self.tokenizer.files if self.has_tokens else []

    @property
    def shards(self) -> Iterator[Shard]:
        return (shard for split in self.splits.values() for shard in split.shards)

    @property
    def data_files(self) -> list[File]:
        """The files that never change under their name."""
        files = [file for shard in self.shards for file in shard.files]
        return files + self.side_files

    @property
    def side_files(self) -> list[File]:
        """Those that are no part of a shard, such as the lists of what was dropped."""
        files = [self.rejected, *(self.dropped or ()), self.filters, *(self.hashes or ())]
        return [file for file in files if file]

    def unlisted_drops(self) -> list[str]:
        """Where the ledger and `dropped` disagree. The oldest datasets have no such lists."""
        if not self.dropped:
            return []
        listed = sum((Counter(file.reasons) for file in self.dropped), Counter[str]())
        counted = Counter(self.ledger.documents.dropped)
        return [
            f"{counted[reason]:,} documents were dropped as {reason}, and {listed[reason]:,} listed"
            for reason in sorted((listed | counted).keys() - {"rejected"})
            if listed[reason] != counted[reason]
        ]


class TokenizerManifest(Struct, kw_only=True):
    """Of a folder that `train-bpe` or `train-words` wrote."""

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


class NewerFormat(DataError):
    pass


class HoldsTokenizer(DataError):
    pass


class _Versioned(Struct):
    format_version: int
    kind: str


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def load_manifest(folder: str, name: str = MANIFEST) -> Manifest:
    data = storage.read_if_present(f"{folder}/{name}")
    if data is None and storage.status(f"{folder}/{PHASES}"):
        raise DataError(
            f"{storage.shown(folder)} holds phases, each of which is a dataset in a folder of its "
            f"own. Name one of those, as in {storage.shown(folder)}/NAME."
        )
    if data is None:
        raise DataError(
            f"{storage.shown(folder)} has no {name}, so it is no finished dataset. "
            "Check the path, or run textprep build."
        )
    return parse_manifest(data, storage.shown(f"{folder}/{name}"))


def parse_manifest(data: bytes, place: str) -> Manifest:
    try:
        head = msgspec.json.decode(data, type=_Versioned)
        newest = FORMAT_VERSION if head.kind == TRAINED else NEWEST_VERSION
        if head.format_version <= newest:
            if head.format_version < 1:
                raise ValueError(f"there is no format_version {head.format_version}")
            if head.kind != TRAINED:
                return msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{place} is not a valid dataset manifest ({error}). Restore it, or build again."
        ) from None
    if head.format_version > newest:
        raise NewerFormat(
            f"{place} has format_version {head.format_version}, and this textprep reads up to "
            f"{newest}. Upgrade textprep."
        )
    raise HoldsTokenizer(
        f"{place} describes a tokenizer from `textprep train-bpe` or `train-words`, not a dataset. "
        "See it with `textprep inspect`, or give its folder to `textprep build --tokenizer`."
    )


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


def require_tokens(manifest: Manifest, folder: str) -> Manifest:
    if not manifest.has_tokens:
        raise DataError(
            f"{storage.shown(folder)}/{MANIFEST} describes records from `textprep curate`, which "
            "have no tokens. Give its folder to `textprep build` as the input, and name that "
            "command's output."
        )
    return manifest


def shards_of(folder: str, manifest: Manifest, split: str) -> list[Shard]:
    """Of a split that the user has named."""
    if split not in manifest.splits:
        raise UsageError(
            f"{storage.shown(folder)} has no split {split!r}. {suggest(split, manifest.splits)}"
        )
    return manifest.splits[split].shards
