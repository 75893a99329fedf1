"""Makes a new version current in one step, and only then retires what it supersedes.

It also writes the files that keep their names from version to version: the tokenizer's, and the
dataset card, whose header lists the current shards for `datasets.load_dataset`.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from textprep import storage
from textprep.dataset import versions
from textprep.dataset.folder import (
    CARD,
    CARD_SIGNATURE,
    PREVIOUS,
    RETIRED,
    TOKENIZER,
    UNFINISHED,
    VERSIONS,
    is_hidden,
    is_managed,
    is_retired,
    list_dataset_files,
    mark_unfinished,
    read_tokenizer_files,
    spare_path,
    stem_for,
)
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    Manifest,
    Samples,
    Split,
    TokenizerRecord,
    load_manifest,
    to_json,
)
from textprep.dataset.retention import RetiredVersions, place_files
from textprep.errors import DataError, TextprepError
from textprep.hashing import sha256
from textprep.storage.locks import Lock
from textprep.tokenizers.base import Tokenizer

# Beyond this a pattern names them, since `load_dataset` looks up each listed path on its own.
MOST_LISTED_SHARDS = 10_000
# Any pattern would find the shards of older versions too, so `load_dataset` must find none.
NO_FILE = "too-many-shards-to-list/take-their-paths-from-manifest.json"
LISTED, NOT_LISTED = "listed above in reading order", "listed in `manifest.json` in reading order"


def commit(
    output: str,
    lock: Lock,
    manifest: Manifest,
    previous: Manifest | None,
    tokenizer: Mapping[str, bytes],
    keep_versions: int,
) -> RetiredVersions:
    if imbalances := manifest.ledger.imbalances() + manifest.unlisted_drops():
        raise TextprepError(
            f"The ledger does not balance ({'; '.join(imbalances)}), so nothing was committed. "
            "This is a fault in textprep: please report it."
        )
    data = to_json(manifest)
    if data != storage.read_if_present(f"{output}/{MANIFEST}"):
        lock.confirm()
        mark_unfinished(output)
        if previous:
            storage.write(f"{output}/{PREVIOUS}", [to_json(previous)])
            place = VERSIONS if keep_versions > 1 else RETIRED
            versions.archive(output, previous, place)
        _write_tokenizer(output, manifest, tokenizer)
        _write_card(output, manifest, has_older_versions=previous is not None)
        lock.replace(f"{output}/{MANIFEST}", data)
    lock.confirm()
    return _tidy(output, lock, manifest, keep_versions, tokenizer)


def _tidy(
    output: str,
    lock: Lock,
    manifest: Manifest,
    keep_versions: int | None,
    tokenizer: Mapping[str, bytes],
) -> RetiredVersions:
    """Make the folder agree with `manifest`, touching only our own files."""
    _write_tokenizer(output, manifest, tokenizer)
    # An old tokenizer file goes before the spare that vouches for it.
    for name in storage.files_under(f"{output}/{TOKENIZER}").keys() - tokenizer.keys():
        if _is_old_tokenizer_file(output, path := f"{TOKENIZER}/{name}"):
            storage.delete(f"{output}/{path}")
    retired = place_files(output, lock, manifest, keep_versions)
    is_kept = not all(map(is_retired, versions.list_older_versions(output)))
    _write_card(output, manifest, has_older_versions=is_kept or bool(versions.list_pins(output)))
    storage.delete(f"{output}/{UNFINISHED}")
    return retired


def remove_uncommitted(output: str, lock: Lock, manifest: Manifest | None) -> RetiredVersions:
    """Leave the versions that were committed, if there are any, and no other file of ours."""
    if not manifest:
        return place_files(output, lock, None)
    lock.confirm()
    tokenizer = read_tokenizer_files(output, manifest.tokenizer) if manifest.has_tokens else {}
    return _tidy(output, lock, manifest, None, tokenizer)


def stray_warnings(output: str, *manifests: Manifest | None) -> list[str]:
    """About the first files in the folder that are not ours, by name or by these manifests."""
    known = {MANIFEST, CARD, *map(versions.pin_path, versions.list_pins(output))}
    for manifest in filter(None, manifests):
        known |= {file.path for file in [*manifest.data_files, *manifest.tokenizer_files]}
    present = list_dataset_files(output)
    strays = [
        path
        for path in sorted(present.keys() - known)
        if not (is_managed(path) or is_hidden(path)) and not _is_old_tokenizer_file(output, path)
    ]
    return [
        f"{storage.shown(output)}/{storage.shown(path)} is not textprep's. It was left alone."
        for path in strays[:10]
    ]


def write_record(output: str, folder: str, suffix: str, content: list[bytes]) -> File:
    """A small file that the driver has made, under a name that its content decides."""
    digest = sha256(content)
    file = File(f"{folder}/{stem_for(digest)}{suffix}", digest, sum(map(len, content)))
    if storage.read_if_present(f"{output}/{file.path}") != b"".join(content):
        mark_unfinished(output)
        storage.write(f"{output}/{file.path}", content)
    return file


def tokenizer_record(tokenizer: Tokenizer, name: str | None) -> TokenizerRecord:
    files = [
        File(f"{TOKENIZER}/{file}", sha256([data]), len(data))
        for file, data in sorted(tokenizer.files.items())
    ]
    return TokenizerRecord(name, tokenizer.kind, tokenizer.fingerprint, tokenizer.vocab_size, files)


def _write_tokenizer(output: str, manifest: Manifest, tokenizer: Mapping[str, bytes]) -> None:
    """Like the card, the tokenizer's files keep their names while their content changes."""
    for file in manifest.tokenizer_files:
        new = tokenizer[file.path.partition("/")[2]]
        old = storage.read_if_present(f"{output}/{file.path}")
        if new != old:
            # The old spare serves the manifests that name it. The new one marks the file as ours.
            for data in filter(None, (old, new)):
                storage.write(f"{output}/{_spare_of(data)}", [data])
            storage.write(f"{output}/{file.path}", [new])
    # Files of another kind of tokenizer.
    with suppress(DataError):
        for file in load_manifest(output).tokenizer_files:
            old = storage.read_if_present(f"{output}/{file.path}")
            if old and file.path.partition("/")[2] not in tokenizer:
                storage.write(f"{output}/{_spare_of(old)}", [old])


def _spare_of(data: bytes) -> str:
    return spare_path(File("", sha256([data]), len(data)))


def _is_old_tokenizer_file(output: str, path: str) -> bool:
    """Such a file has no name of our making, so its spare copy is what vouches for it."""
    if not path.startswith(f"{TOKENIZER}/"):
        return False
    spare = _spare_of(storage.read_if_present(f"{output}/{path}") or b"")
    return bool(storage.status(f"{output}/{spare}"))


def _write_card(output: str, manifest: Manifest, has_older_versions: bool) -> None:
    card = render_card(manifest, has_older_versions)
    if card != storage.read_if_present(f"{output}/{CARD}"):
        storage.write(f"{output}/{CARD}", [card])


def render_card(manifest: Manifest, has_older_versions: bool) -> bytes:
    splits = {name: split for name, split in manifest.splits.items() if split.shards}
    is_listed = sum(len(split.shards) for split in splits.values()) <= MOST_LISTED_SHARDS
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for name, split in splits.items():
        paths = [shard.path for shard in split.shards]
        if not is_listed:
            suffix = "".join(PurePosixPath(paths[0]).suffixes)
            paths = [NO_FILE if has_older_versions else f"{name}/*{suffix}"]
        lines += [f"  - split: {json.dumps(name)}", "    path:"]
        lines += [f"    - {path}" for path in paths]
    if not is_listed:
        lines += _card_row_counts(splits)
    lines += [
        "---",
        CARD_SIGNATURE,
        "",
        *_card_description(manifest, LISTED if is_listed else NOT_LISTED),
        "",
        *_card_table(splits, has_tokens=manifest.has_tokens),
        "",
        "`manifest.json` has the settings, inputs, checksums and ledger. `index/` says where each",
        "document lies and where it came from. `textprep verify` checks all of it.",
        "",
    ]
    return "\n".join(lines).encode()


def card_lists_shards(card: bytes, manifest: Manifest) -> bool:
    """The oldest datasets list them, however many they are."""

    def paths_in(card: bytes) -> list[str]:
        lines = card.decode(errors="replace").split("\n")
        return [line.removeprefix("    - ") for line in lines if line.startswith("    - ")]

    as_written = (paths_in(render_card(manifest, has_older)) for has_older in (False, True))
    return paths_in(card) in ([shard.path for shard in manifest.shards], *as_written)


def _card_row_counts(splits: dict[str, Split]) -> list[str]:
    """With these, `load_dataset` refuses a pattern that finds an unfinished build's shards too."""
    lines = ["dataset_info:", "  splits:"]
    for name, split in splits.items():
        lines += [f"  - name: {json.dumps(name)}", f"    num_examples: {split.rows}"]
    return lines


def _card_table(splits: dict[str, Split], has_tokens: bool) -> list[str]:
    counted = ["rows", "documents", "tokens"] if has_tokens else ["documents"]
    lines = [f"| Split | Shards | {' | '.join(map(str.title, counted))} |"]
    lines.append("|---|--:|" + "--:|" * len(counted))
    for name, split in splits.items():
        counts = [len(split.shards), *(getattr(split, what) for what in counted)]
        lines.append(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |")
    return lines


def _card_description(manifest: Manifest, where: str) -> list[str]:
    if manifest.kind == "records":
        return [
            "# Curated records",
            "",
            f"{manifest.format} shards, {where}.",
            "`textprep build` takes this folder as its input.",
        ]
    if isinstance(samples := manifest.samples, Samples):
        return [
            "# Evaluation samples",
            "",
            f"Parquet shards of {samples.kind} samples, {where}.",
            "`textprep.evaluation.load_samples` reads them back with their attention masks.",
        ]
    layout, tokenizer = manifest.layout, manifest.tokenizer
    shape = f"rows of {layout.seq_len:,} ids" if layout.seq_len else "rows of varying length"
    ids = {"start": layout.bos_id, "end": layout.eos_id, "pad": layout.pad_id}
    special = "".join(f", {role} id {id_}" for role, id_ in ids.items() if id_ is not None)
    place = "the column `loss_mask`" if layout.format == "parquet" else "a `.mask` file beside it"
    notes = [f"Each shard has {place}, which says what to train on."] if layout.has_mask else []
    if layout.has_sides:
        notes = ["A row is a prompt and its answers, which `textprep.open_dataset` gives apart."]
    return [
        "# Token dataset",
        "",
        f"{layout.format} shards with {shape}, {where}.",
        f"The tokenizer is in `tokenizer/`: {tokenizer.vocab_size:,} ids{special}.",
        *notes,
    ]
