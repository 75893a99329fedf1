"""`textprep report`. A dataset's folder goes in, and one HTML page comes out.

`funnel` and `shards` gather what the templates show, and `charts` draws.
"""

import os
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from textprep import storage
from textprep.config.quantities import counted, format_size
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import by_rule_set
from textprep.dataset.manifest import MANIFEST, Manifest, load_manifest
from textprep.dataset.versions import load_previous_manifest
from textprep.errors import UsageError
from textprep.inspection.drops import lacks_lists
from textprep.inspection.report import charts
from textprep.inspection.report.funnel import build_funnels
from textprep.inspection.report.shards import measure_shards, sample_rows

OPENING = "<!doctype html>\n<!-- textprep report -->"


def write_report(folder: str, path: str) -> None:
    """It may go outside its dataset, and over nothing but an earlier report."""

    def resolve(place: str) -> str:
        return os.path.realpath(place) if storage.is_local(place) else place

    shown = storage.shown(path)
    if f"{resolve(path)}/".startswith(f"{resolve(folder).rstrip('/')}/"):
        raise UsageError(
            f"{shown} is inside the dataset, where it would be a stray file. "
            "Name a place outside it with -o."
        )
    entry = storage.status(path)
    if entry and (entry.kind != "file" or storage.read(path, 0, len(OPENING)) != OPENING.encode()):
        raise UsageError(f"{shown} exists and is no textprep report. Name another file with -o.")
    storage.write(path, [render(folder).encode()])


def render(folder: str) -> str:
    manifest = load_manifest(folder)
    if manifest.kind == "evaluation":
        raise UsageError(
            f"{storage.shown(folder)}/{MANIFEST} is of the kind {manifest.kind!r}, and a report "
            "needs the kind 'tokens'. Name a dataset made by textprep build or curate."
        )
    previous = load_previous_manifest(folder)
    return _load_template().render(
        opening=Markup(OPENING),
        name=storage.shown(folder).rpartition("/")[2],
        manifest=manifest,
        changes=previous and compare_manifests(previous, manifest),
        funnels=build_funnels(folder, manifest),
        lacks_lists=lacks_lists(manifest),
        color_of=charts.color_of,
        **(_token_sections(folder, manifest) if manifest.has_tokens else {}),
    )


def _token_sections(folder: str, manifest: Manifest) -> dict[str, object]:
    stats = measure_shards(folder, manifest)
    return {
        "stats": stats,
        "rows": list(sample_rows(folder, manifest)),
        # Matplotlib escapes the text in its SVG.
        "lengths_chart": Markup(charts.draw_lengths(stats.lengths)),
        "fill_chart": manifest.layout.seq_len and Markup(charts.draw_fill(stats.fill)),
        "shares_chart": manifest.sources and Markup(charts.draw_shares(manifest.sources)),
    }


class VersionChanges(NamedTuple):
    counts: list[tuple[str, int, int]]  # what, before and now
    made_from: Changes
    shards_kept: int


def compare_manifests(before: Manifest, now: Manifest) -> VersionChanges:
    old_counts, old_shards = _counts(before), {shard.content for shard in before.shards}
    return VersionChanges(
        counts=[(what, old_counts[what], count) for what, count in _counts(now).items()],
        made_from=Changes.between_versions(before, now),
        shards_kept=sum(shard.content in old_shards for shard in now.shards),
    )


def _counts(manifest: Manifest) -> dict[str, int]:
    counts = {
        "Input files": len(manifest.inputs),
        "Documents read": manifest.ledger.documents.read,
        "Documents written": manifest.ledger.documents.written,
    }
    if manifest.has_tokens:
        counts["Tokens written"] = manifest.ledger.tokens.written
        counts["Rows"] = sum(split.rows for split in manifest.splits.values())
    return counts | {"Shards": len(list(manifest.shards))}


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        # Every value passes here, so that the template cannot forget one.
        finalize=lambda value: value if isinstance(value, Markup) else charts.visible(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "counted": counted,
        "signed": lambda count: f"{count:+,}" if count else "0",
        "size": format_size,
        "share_of": _format_share,
        "by_rule_set": by_rule_set,
        "per": lambda count, whole: f"{count / whole:,.2f}" if whole else "–",
    }
    return environment.get_template("page.html.jinja")


def _format_share(count: int, whole: int) -> str:
    share = count / (whole or 1)
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"
