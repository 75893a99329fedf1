"""Checks a dataset, or a trained tokenizer, against its manifest, trusting nothing else."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep import storage
from textprep.arrays import Array
from textprep.dataset import folder as names
from textprep.dataset import versions
from textprep.dataset.card import names_the_shards
from textprep.dataset.checked import DamagedFile, opened
from textprep.dataset.formats import FORMATS, BadShard, Rows, shard_format
from textprep.dataset.index import SCHEMA, decode_index
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    HoldsTokenizer,
    Manifest,
    Samples,
    Shard,
    Split,
    load_manifest,
)
from textprep.dataset.records import check_records
from textprep.dataset.samples import check_samples
from textprep.dataset.trained import TokenizerManifest, load_tokenizer_manifest
from textprep.errors import DataError
from textprep.hashing import sha256


class Verdict(NamedTuple):
    manifest: Manifest | TokenizerManifest
    problems: list[str]
    notes: list[str]

    def failure(self, folder: str) -> DataError:
        """For one that has problems."""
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
) -> Verdict:
    try:
        manifest = versions.load_version(folder, version)
    except HoldsTokenizer:
        return _verify_tokenizer(folder)
    start(sum(shard.bytes for shard in manifest.shards))
    problems = [f"{MANIFEST}: {problem}" for problem in _ledger_problems(manifest)]
    try:
        if manifest.has_tokens:
            names.tokenizer_files(folder, manifest.tokenizer)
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
    return Verdict(manifest, problems + strays, notes)


def _verify_tokenizer(folder: str) -> Verdict:
    manifest = load_tokenizer_manifest(folder)
    problems = _read_checked(folder, manifest.files)[1]
    # Unlike a stray shard, such a file is read by no glob, and people keep notes here.
    listed = {MANIFEST, *(file.path for file in manifest.files)}
    notes = [
        f"{storage.shown(folder)}/{storage.shown(path)} is not in the manifest, so went unchecked."
        for path in sorted(names.listing(folder).keys() - listed)
        if not names.is_hidden(path)
    ]
    return Verdict(manifest, problems, notes[:10])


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
            with opened(folder, file, hashed=True) as data:
                contents.append(data)
        except DamagedFile as damage:
            problems.append(f"{file.path}: {damage.cause}")
    return contents, problems


def _check_shard(manifest: Manifest, shard: Shard, contents: list[memoryview]) -> int:
    """Returns how many tokens its loss mask covers."""
    if manifest.kind == "records":
        check_records(manifest, shard, contents)
        return 0
    if isinstance(manifest.samples, Samples):
        check_samples(manifest.samples, shard, contents)
        return 0
    layout, index = manifest.layout, decode_index(contents[-1])
    if not index.schema.equals(SCHEMA) or not index.num_rows:
        raise BadShard("its index is empty or has other columns")
    starts, lengths = index["start"].to_numpy(), index["length"].to_numpy()
    documents = index["first"].combine_chunks().true_count
    if lengths.sum() != shard.tokens or documents != shard.documents:
        raise BadShard("its index does not add up to the manifest's tokens and documents")
    if layout.format not in FORMATS:
        raise BadShard(f"there is no format {layout.format!r}")
    format = shard_format(layout.format)
    suffixes = format.suffixes_for(layout)
    if len(suffixes) != len(contents) - 1:
        raise BadShard(f"it should have the files {', '.join(suffixes)}")
    files = dict(zip(suffixes, contents, strict=False))
    mask = format.mask(files) if layout.has_mask else None
    rows = Rows(format.ids(contents[0], layout), starts, lengths, mask)
    slots = shard.rows * layout.seq_len if layout.seq_len else shard.tokens
    if len(rows.ids) != slots or (not layout.seq_len and shard.rows != len(starts)):
        raise BadShard(f"its shape is not the manifest's: it has {len(rows.ids):,} ids")
    _check_ids(manifest, rows)
    format.check(files, rows, layout)
    return 0 if mask is None else _check_mask(mask, rows)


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


def _check_ids(manifest: Manifest, rows: Rows) -> None:
    ids, starts, lengths, _ = rows
    ends, next_starts = starts + lengths, np.append(starts[1:], len(ids))
    if starts[0] != 0 or (lengths <= 0).any() or (ends > next_starts).any():
        raise BadShard("its index has pieces that overlap or lie outside it")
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
    has_gap = (ends < next_starts)[: len(edges) // 2]
    if (largest[1::2][has_gap] != pad_id).any() or (least[1::2][has_gap] != pad_id).any():
        raise BadShard("it holds ids that are neither in its index nor padding")


def _folder_problems(folder: str, manifest: Manifest) -> tuple[list[str], list[str]]:
    """Problems and notes about all but the files of the current version, which is `manifest`."""
    present, pins = names.listing(folder), versions.pinned(folder)
    retired = {path for path in present if names.is_retired(path) and names.is_own(path)}
    older = versions.older_versions(present.keys() - retired)
    expected = {MANIFEST, names.CARD, *older, *retired, *map(versions.pin_path, pins)}
    expected |= {file.path for file in manifest.tokenizer_files}
    problems = [
        f"{file.path}: missing, and the pin {name} needs it"
        for name, kept in pins.items()
        for file in kept.data_files
        if file.path not in present
    ]
    problems += [
        f"{file.path}: it lies in {names.RETIRED}/, where only textprep's readers look"
        for file in manifest.data_files
        if file.path not in present and names.retired_path(file.path) in retired
    ]
    for kept in [manifest, *(load_manifest(folder, path) for path in older), *pins.values()]:
        expected |= {file.path for file in kept.data_files}
        expected |= {names.spare_path(file) for file in kept.tokenizer_files}
    strays = [path for path in present if path not in expected and not names.is_hidden(path)]
    if storage.status(f"{folder}/{names.UNFINISHED}"):
        # Those files are no part of this version, and the next build or `gc` clears them away.
        own = {path for path in strays if names.is_own(path) or path.startswith(names.TOKENIZER)}
        note = (
            "A build is running or was interrupted, or a pin was removed; "
            f"{len(own)} file(s) of no version were not checked."
        )
        return problems + [f"{path}: a stray file" for path in strays if path not in own], [note]
    card = storage.read_if_present(f"{folder}/{names.CARD}") or b""
    if not names_the_shards(card, manifest):
        problems.append(f"{names.CARD}: it does not list the manifest's shards")
    problems += [
        f"{file.path}: it is not the manifest's tokenizer"
        for file in manifest.tokenizer_files
        if names.spare_path(file) in present
        and sha256([storage.read_if_present(f"{folder}/{file.path}") or b""]) != file.sha256
    ]
    return problems + [f"{path}: a stray file" for path in strays], []
