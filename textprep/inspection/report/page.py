"""Fills the template."""

import jinja2
from markupsafe import Markup

from textprep import storage
from textprep.config.quantities import format_size
from textprep.dataset.ledger import by_rule_set
from textprep.dataset.manifest import MANIFEST, Manifest, load_any_manifest
from textprep.dataset.versions import previous_manifest
from textprep.errors import UsageError
from textprep.inspection.drops import lacks_lists
from textprep.inspection.report import charts
from textprep.inspection.report.changes import changes_between
from textprep.inspection.report.destination import OPENING
from textprep.inspection.report.funnel import funnels_of
from textprep.inspection.report.sample_rows import sample_rows
from textprep.inspection.report.survey import survey
from textprep.inspection.report.visible import visible


def render(folder: str) -> str:
    manifest = load_any_manifest(folder)
    if manifest.kind == "evaluation":
        raise UsageError(
            f"{storage.shown(folder)}/{MANIFEST} is of the kind {manifest.kind!r}, and a report "
            "needs the kind 'tokens'. Name a dataset made by textprep build or curate."
        )
    previous = previous_manifest(folder)
    return _template().render(
        opening=Markup(OPENING),
        name=storage.shown(folder).rpartition("/")[2],
        manifest=manifest,
        changes=previous and changes_between(previous, manifest),
        funnels=funnels_of(folder, manifest),
        lacks_lists=lacks_lists(manifest),
        color_of=charts.color_of,
        **(_about_tokens(folder, manifest) if manifest.kind != "records" else {}),
    )


def _about_tokens(folder: str, manifest: Manifest) -> dict[str, object]:
    found = survey(folder, manifest)
    return {
        "survey": found,
        "rows": list(sample_rows(folder, manifest)),
        # Matplotlib escapes the text in its SVG.
        "lengths_chart": Markup(charts.lengths_chart(found.lengths)),
        "fill_chart": manifest.layout.seq_len and Markup(charts.fill_chart(found.fill)),
        "shares_chart": manifest.sources and Markup(charts.shares_chart(manifest.sources)),
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("textprep.inspection.report", "."),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
        "signed": lambda count: f"{count:+,}" if count else "0",
        "size": format_size,
        "share_of": _share,
        "by_rule_set": by_rule_set,
        "per": lambda count, whole: f"{count / whole:,.2f}" if whole else "–",
    }
    return environment.get_template("page.html.jinja")


def _shown(value: object) -> object:
    """Every value passes here, so that the template cannot forget one."""
    return value if isinstance(value, Markup) else visible(str(value))


def _share(count: int, whole: int) -> str:
    share = count / (whole or 1)
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"
