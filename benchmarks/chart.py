"""Draws docs/performance.png from the rates under "A plain build" in docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| ([^|]+) \|[^|]*\| ([\d.]+) MB/s \|", re.MULTILINE)

page = (DOCS / "performance.md").read_text()
section = page.partition("## A plain build")[2].partition("\n#")[0]
names, rates = zip(*ROW.findall(section), strict=True)
figure = Figure(figsize=(7.5, 0.5 * len(names) + 0.7), layout="constrained")
axes = figure.subplots()
colours = ["#3465ba" if name.startswith("textprep") else "#aab2c0" for name in names]
axes.bar_label(axes.barh(names, list(map(float, rates)), color=colours), rates, padding=4)
axes.invert_yaxis()
axes.set_xlabel("MB of JSON Lines a second, on two cores")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "performance.png", dpi=110)
