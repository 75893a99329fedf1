"""Checks a dataset, or a trained tokenizer, against its manifest, trusting nothing else."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textprep import storage
from textprep.arrays import Array
from textprep.dataset import versions
from textprep.dataset.commit import card_lists_shards
from textprep.dataset.folder import (
    CARD,
    RETIRED,
    TOKENIZER,
    UNFINISHED,
    DamagedFile,
    is_hidden,
    is_managed,
    is_retired,
    list_dataset_files,
    open_checked,
    read_tokenizer_files,
    retired_path,
    spare_path,
)
from textprep.dataset.formats import FORMATS, BadShard, Rows, shard_format
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    HoldsTokenizer,
    Manifest,
    Samples,
    Shard,
    Split,
    TokenizerManifest,
    load_manifest,
    load_tokenizer_manifest,
)
from textprep.dataset.shards import (
    RECORD_INDEX,
    SAMPLE_COLUMNS,
    SAMPLE_INDEX,
    SAMPLE_INDEX_WITH_IDS,
    SEQUENCES,
    SIDE_COLUMNS,
    decode_index,
    describe_fields,
    index_schema,
    join_pieces,
    padding_after,
)
from textprep.errors import DataError
from textprep.hashing import sha256

CHUNK_BYTES = 4 << 20


class VerifyResult(NamedTuple):
    manifest: Manifest | TokenizerManifest
    problems: list[str]
    notes: list[str]

    def failure(self, folder: str) -> DataError:
        """For a result that has problems."""
        more = [f"and {len(self.problems) - 50:,} more"] if self.problems[50:] else []
        listed = "".join(f"\n  {problem}" for problem in self.problems[:50] + more)
        command = "curate" if self.manifest.kind == "records" else "build"
        fix = (
            f"Remove stray files, and mend the rest with the same {command} command and --recheck."
        )
        if isinstance(self.manifest, TokenizerManifest):
            fix = f"Mend it with the same {self.manifest.command} command."
        return DataError(f"{storage.shown(folder)} is not whole:{listed}\n{fix}")


def verify(
    folder: str,
    start: Callable[[int], None] = lambda _: None,
    advance: Callable[[int], None] = lambda _: None,
    version: int | str = 0,
) -> VerifyResult:
    try:
        manifest = versions.load_version(folder, version)
    except HoldsTokenizer:
        return _verify_tokenizer(folder)
    start(sum(shard.bytes for shard in manifest.shards))
    problems = [f"{MANIFEST}: {problem}" for problem in _ledger_problems(manifest)]
    try:
        if manifest.has_tokens:
            read_tokenizer_files(folder, manifest.tokenizer)
    except DataError as error:
        problems.append(str(error).removesuffix(". Build again."))
    for file in manifest.side_files:
        problems += _read_checked(folder, [file])[1]
    trained = 0
    for shard in manifest.shards:
        contents, damage = _read_checked(folder, shard.files)
        problems += damage
        try:
            if not damage:
                trained += _check_shard(manifest, shard, contents)
        except (BadShard, pa.ArrowException, OSError, KeyError) as error:
            problems.append(f"{shard.path}: {error}")
        advance(shard.bytes)
    if not problems and trained != (claimed := manifest.ledger.tokens.trained or 0):
        problems.append(
            f"{MANIFEST}: the ledger has {claimed:,} tokens trained, and the masks {trained:,}"
        )
    strays, notes = _folder_problems(folder, load_manifest(folder))
    return VerifyResult(manifest, problems + strays, notes)


def _verify_tokenizer(folder: str) -> VerifyResult:
    manifest = load_tokenizer_manifest(folder)
    problems = _read_checked(folder, manifest.files)[1]
    # Unlike a stray shard, such a file is read by no glob, and people keep notes here.
    listed = {MANIFEST, *(file.path for file in manifest.files)}
    notes = [
        f"{storage.shown(folder)}/{storage.shown(path)} is not in the manifest, so went unchecked."
        for path in sorted(list_dataset_files(folder).keys() - listed)
        if not is_hidden(path)
    ]
    return VerifyResult(manifest, problems, notes[:10])


def _ledger_problems(manifest: Manifest) -> Iterator[str]:
    ledger, shards = manifest.ledger, list(manifest.shards)
    yield from (f"the ledger does not balance: {problem}" for problem in ledger.imbalances())
    yield from manifest.unlisted_drops()
    for name, split in manifest.splits.items():
        if split != Split.of(split.shards):
            yield f"the totals of {name} are not those of its shards"
    if len({shard.path for shard in shards}) < len(shards):
        yield "a shard is listed twice"
    total = Split.of(shards)
    seq_len = manifest.layout.seq_len if manifest.has_tokens else None
    for what, claimed, held in (
        ("tokens", ledger.tokens.written, total.tokens),
        ("documents", ledger.documents.written, total.documents),
        ("padding ids", ledger.padding, total.rows * seq_len - total.tokens if seq_len else 0),
    ):
        if claimed != held:
            yield f"the ledger has {claimed:,} {what} written, and the shards {held:,}"


def _read_checked(folder: str, files: list[File]) -> tuple[list[memoryview], list[str]]:
    contents, problems = [], []
    for file in files:
        try:
            with open_checked(folder, file, hashed=True) as data:
                contents.append(data)
        except DamagedFile as damage:
            problems.append(f"{file.path}: {damage.cause}")
    return contents, problems


def _folder_problems(folder: str, manifest: Manifest) -> tuple[list[str], list[str]]:
    """Problems and notes about all but the files of the current version, which is `manifest`."""
    present, pins = list_dataset_files(folder), versions.load_pins(folder)
    retired = {path for path in present if is_retired(path) and is_managed(path)}
    older = versions.older_manifests(present.keys() - retired)
    expected = {MANIFEST, CARD, *older, *retired, *map(versions.pin_path, pins)}
    expected |= {file.path for file in manifest.tokenizer_files}
    problems = [
        f"{file.path}: missing, and the pin {name} needs it"
        for name, kept in pins.items()
        for file in kept.data_files
        if file.path not in present
    ]
    problems += [
        f"{file.path}: it lies in {RETIRED}/, where only textprep's readers look"
        for file in manifest.data_files
        if file.path not in present and retired_path(file.path) in retired
    ]
    for kept in [manifest, *(load_manifest(folder, path) for path in older), *pins.values()]:
        expected |= {file.path for file in kept.data_files}
        expected |= {spare_path(file) for file in kept.tokenizer_files}
    strays = [path for path in present if path not in expected and not is_hidden(path)]
    if storage.status(f"{folder}/{UNFINISHED}"):
        # Those files are no part of this version, and the next build or `gc` clears them away.
        ours = {path for path in strays if is_managed(path) or path.startswith(TOKENIZER)}
        note = (
            "A build is running or was interrupted, or a pin was removed; "
            f"{len(ours)} file(s) of no version were not checked."
        )
        return problems + [f"{path}: a stray file" for path in strays if path not in ours], [note]
    card = storage.read_if_present(f"{folder}/{CARD}") or b""
    if not card_lists_shards(card, manifest):
        problems.append(f"{CARD}: it does not list the manifest's shards")
    problems += [
        f"{file.path}: it is not the manifest's tokenizer"
        for file in manifest.tokenizer_files
        if spare_path(file) in present
        and sha256([storage.read_if_present(f"{folder}/{file.path}") or b""]) != file.sha256
    ]
    return problems + [f"{path}: a stray file" for path in strays], []


def _check_shard(manifest: Manifest, shard: Shard, contents: list[memoryview]) -> int:
    """Returns how many tokens its loss mask covers. `contents` are those of `shard.files`."""
    if manifest.kind == "tokens":
        return _check_tokens(manifest, shard, contents)
    if isinstance(manifest.samples, Samples):
        _check_samples(manifest.samples, shard, contents)
    else:
        _check_records(manifest, shard, contents)
    return 0


def _check_tokens(manifest: Manifest, shard: Shard, contents: list[memoryview]) -> int:
    layout, index = manifest.layout, decode_index(contents[-1])
    if not index.schema.equals(index_schema(layout)) or not index:
        raise BadShard("its index is empty or has other columns")
    joined = join_pieces(index)
    starts, lengths = joined["start"].to_numpy(), joined["length"].to_numpy()
    documents = [table["first"].combine_chunks().true_count for table in (index, joined)]
    claimed = [shard.documents, shard.joined_documents if layout.has_groups else shard.documents]
    if lengths.sum() != shard.tokens or documents != claimed:
        raise BadShard("its index does not add up to the manifest's tokens and documents")
    if layout.format not in FORMATS:
        raise BadShard(f"there is no format {layout.format!r}")
    format = shard_format(layout.format)
    suffixes = format.suffixes_for(layout)
    if len(suffixes) != len(contents) - 1:
        raise BadShard(f"it should have the files {', '.join(suffixes)}")
    files = dict(zip(suffixes, contents, strict=False))
    mask = format.mask(files) if layout.has_mask else None
    sides = _check_sides(manifest, index) if layout.has_sides else None
    rows = Rows(format.ids(contents[0], layout), starts, lengths, mask, sides)
    slots = shard.rows * layout.seq_len if layout.seq_len else shard.tokens
    if len(rows.ids) != slots or (not layout.seq_len and shard.rows != len(starts)):
        raise BadShard(f"its shape is not the manifest's: it has {len(rows.ids):,} ids")
    if layout.has_groups:
        gaps = padding_after(index["start"].to_numpy(), index["length"].to_numpy(), slots)
        if gaps[:-1][index["joined"].to_numpy()[1:]].any():
            raise BadShard("its index joins pieces that lie apart")
    _check_ids(manifest, rows)
    format.check(files, rows, layout)
    return 0 if mask is None else _check_mask(mask, rows)


def _check_sides(manifest: Manifest, index: pa.Table) -> pa.Table:
    """Returns the columns that describe them."""
    wanted = manifest.preferences.sides if manifest.preferences else ()
    lengths = {name: index[f"{name}_length"].to_numpy() for name in SEQUENCES}
    if (sum(lengths.values()) != index["length"].to_numpy()).any() or lengths["prompt"].min() < 0:
        raise BadShard("its prompts and sides do not add up to its rows")
    has_labels = index["label"].null_count == (0 if "completion" in wanted else len(index))
    if not has_labels or any(
        (np.sign(lengths[name]) != (name in wanted)).any() for name in SEQUENCES[1:]
    ):
        raise BadShard("its rows are not of the manifest's kind of preferences")
    return index.select(SIDE_COLUMNS.names)


def _check_ids(manifest: Manifest, rows: Rows) -> None:
    ids, starts, lengths, *_ = rows
    ends, gaps = starts + lengths, padding_after(starts, lengths, len(ids))
    seq_len, pad_id = manifest.layout.seq_len, manifest.layout.pad_id
    if seq_len and manifest.settings.get("pack") != "concat":
        if (starts // seq_len != (ends - 1) // seq_len).any():
            raise BadShard("its index has a piece that crosses rows")
    # Alternate stretches are pieces and the gaps after them.
    edges = np.stack([starts, ends], axis=1).ravel()
    edges = edges[:-1] if edges[-1] == len(ids) else edges
    largest, least = np.maximum.reduceat(ids, edges), np.minimum.reduceat(ids, edges)
    if largest[::2].max() >= manifest.tokenizer.vocab_size or least.min() < 0:
        worst = largest[::2].max() if least.min() >= 0 else least.min()
        raise BadShard(f"id {worst} is outside the vocabulary of {manifest.tokenizer.vocab_size}")
    has_gap = (gaps > 0)[: len(edges) // 2]
    if (largest[1::2][has_gap] != pad_id).any() or (least[1::2][has_gap] != pad_id).any():
        raise BadShard("it holds ids that are neither in its index nor padding")


def _check_mask(mask: Array, rows: Rows) -> int:
    """Returns how many tokens it covers."""
    if len(mask) != len(rows.ids):
        raise BadShard(f"its loss mask has {len(mask):,} values for {len(rows.ids):,} ids")
    trained = np.flatnonzero(mask)
    by_piece = trained.searchsorted(rows.starts + rows.lengths) - trained.searchsorted(rows.starts)
    if by_piece.sum() != len(trained):
        raise BadShard("its loss mask covers padding")
    if not by_piece.all():
        raise BadShard("its loss mask covers nothing of a document")
    return len(trained)


def _check_records(manifest: Manifest, shard: Shard, contents: list[memoryview]) -> None:
    index = decode_index(contents[-1])
    if not index.schema.equals(RECORD_INDEX):
        raise BadShard("its index has other columns")
    is_parquet = manifest.format == "parquet"
    count = _count_rows(contents[0], manifest) if is_parquet else _count_lines(contents[0])
    if not count == len(index) == shard.rows == shard.documents:
        raise BadShard(
            f"it has {count:,} records, its index {len(index):,} and the manifest {shard.rows:,}"
        )


def _count_rows(data: memoryview, manifest: Manifest) -> int:
    file = pq.ParquetFile(pa.BufferReader(data))
    if describe_fields(file.schema_arrow) != manifest.fields:
        raise BadShard("its columns are not the manifest's")
    return sum(len(file.read_row_group(group)) for group in range(file.num_row_groups))


def _count_lines(data: memoryview) -> int:
    stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd")
    return sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(CHUNK_BYTES), b""))


def _check_samples(samples: Samples, shard: Shard, contents: list[memoryview]) -> None:
    file, index = pq.ParquetFile(pa.BufferReader(contents[0])), decode_index(contents[-1])
    if not file.schema_arrow.equals(SAMPLE_COLUMNS[samples.kind].schema):
        raise BadShard(f"its columns are not those of {samples.kind} samples")
    if file.metadata.num_rows != shard.rows:
        raise BadShard(f"its shape is not the manifest's: it has {file.metadata.num_rows:,} rows")
    groups = (file.read_row_group(n, use_threads=False) for n in range(file.num_row_groups))
    tokens = sum(_check_sample_rows(samples, group) for group in groups)
    if tokens != shard.tokens:
        raise BadShard(f"it has {tokens:,} tokens where the manifest has {shard.tokens:,}")
    if not any(map(index.schema.equals, (SAMPLE_INDEX, SAMPLE_INDEX_WITH_IDS))):
        raise BadShard("its index has other columns")
    starts, counts, lengths, firsts = (
        index[name].to_numpy() for name in ("start", "samples", "length", "first")
    )
    if (counts.sum(), lengths.sum(), firsts.sum()) != (shard.rows, tokens, shard.documents):
        raise BadShard("its index does not add up to the manifest's rows, tokens and documents")
    if (counts < 0).any() or (starts != counts.cumsum() - counts).any():
        raise BadShard("its index has records that overlap or lie outside it")


def _check_sample_rows(samples: Samples, table: pa.Table) -> int:
    values = {name: _innermost(name, table[name]) for name in table.column_names}
    if any((column < 0).any() for name, column in values.items() if name != "label"):
        raise BadShard("it holds a negative id or position")
    lengths = _list_lengths(table[0])
    if (lengths > samples.max_seq_length).any() or (lengths != _list_lengths(table[1])).any():
        raise BadShard("a sample is too long, or its columns differ in length")
    if any(
        (values[name] >= lengths).any() for name in values.keys() & {"prefix_length", "unscored"}
    ):
        raise BadShard("a sample's mask leaves no position to predict from")
    if samples.kind == "multiple-choice":
        sizes, single = _list_lengths(pc.list_flatten(table["choices"])), samples.is_single_token
        blocks = 1 if single else _list_lengths(table["choices"])
        if (single and (sizes != 1).any()) or (
            _list_lengths(table["block_starts"]) != blocks
        ).any():
            raise BadShard("its choices do not agree with its blocks and is_single_token")
    return sum(len(values[name]) for name in SAMPLE_COLUMNS[samples.kind].counted)


def _list_lengths(column: pa.ChunkedArray) -> Array:
    return np.asarray(pc.list_value_length(column))


def _innermost(name: str, column: pa.ChunkedArray) -> Array:
    if column.null_count:
        raise BadShard(f"its column {name} has missing values")
    if pa.types.is_list(column.type):
        return _innermost(name, pc.list_flatten(column))
    return np.asarray(column)
