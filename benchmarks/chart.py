"""Draws `docs/speed.svg` from the first table in `docs/performance.md`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"


def read_rows():
    """Each row's name and speed-up."""
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
    return [(row[0], float(row[3].removesuffix("x"))) for row in rows]


def main():
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    names, ratios = zip(*reversed(read_rows()), strict=True)
    figure, axes = plt.subplots(figsize=(7, 2.8), layout="constrained")
    axes.bar_label(axes.barh(names, ratios, color="#2a6f97"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xlabel("Training speed over the best of eager, channels-last and torch.compile")
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
