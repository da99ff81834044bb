"""Prints the first table of `docs/performance.md`, and draws the README's chart from it."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

from markstep._bench.comparison import compare, fill_compile_cache
from markstep._bench.protocol import Engine

TITLES = {
    "mnist": "MNIST net",
    "resnet18_cifar": "ResNet-18, CIFAR stem",
    "resnet50": "ResNet-50",
    "efficientnet_b0": "EfficientNet-B0",
    "decoder": "Decoder, 4 layers",
    "mlp": "MLP",
}
HEADER = (
    "| Model | Input | Step, ms | Speedup | Baseline | First three steps, s (eager) "
    "| MiB (baseline) |\n" + "|---" * 7 + "|"
)


def race(model, seconds):
    """Returns the model's speed over its best peer, and its row of the table."""
    fill_compile_cache(model)
    peers = compare(model, None, None, with_compile=True, seconds=seconds)
    ours, eager = peers.pop(Engine.MARKSTEP), peers[Engine.EAGER]
    best = min(peers, key=lambda engine: peers[engine].median_seconds)
    speed = peers[best].median_seconds / ours.median_seconds
    leanest = min(peer.added_mib for peer in peers.values())
    milliseconds = 1e3 * ours.median_seconds
    cells = (
        TITLES.get(model, model),
        " x ".join(map(str, ours.ready.input_shape)),
        f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.1f}",
        f"{speed:.2f}x",
        best.value,
        f"{sum(ours.ready.warm_up_seconds):.2f} ({sum(eager.ready.warm_up_seconds):.2f})",
        f"{ours.added_mib} ({leanest})",
    )
    return speed, f"| {' | '.join(cells)} |"


def draw(speeds, path):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    names, ratios = zip(*reversed(speeds.items()), strict=True)
    figure, axes = plt.subplots(figsize=(7, 0.7 + 0.35 * len(names)), layout="constrained")
    axes.bar_label(axes.barh(names, ratios, color="#2a6f97"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xlabel("Training speed over the best of eager, tuned eager and torch.compile")
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TITLES, help="as for markstep bench")
    parser.add_argument("--seconds", type=float, default=5, help="for each engine and model")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="where to draw the chart")
    flags = parser.parse_args()
    print(HEADER)
    speeds = {}
    for model in flags.models:
        speeds[TITLES.get(model, model)], row = race(model, flags.seconds)
        print(row, flush=True)
    if flags.chart:
        draw(speeds, flags.chart)


if __name__ == "__main__":
    main()
