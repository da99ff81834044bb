"""How each engine's speed grows with its threads: a table, a bar chart in text, and an image."""

from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from markstep._bench.protocol import Engine
from markstep._support.text import format_table

# For each engine, the seconds of a step at each thread count. The counts rise, and are the same.
Curves: TypeAlias = dict[Engine, dict[int, float]]

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_LONGEST_BAR = 50


def format_times(curves: Curves) -> str:
    """Returns a row for each thread count. A speed-up is over the engine's own first row."""
    header = [cell for engine in curves for cell in (f"{engine.value} ms", "speed-up")]
    rows = [["threads", *header, "time ratio"]]
    for threads, ours in curves[Engine.MARKSTEP].items():
        row = [str(threads)]
        for seconds in curves.values():
            speed_up = seconds[min(seconds)] / seconds[threads]
            row += [f"{1e3 * seconds[threads]:.3f}", f"{speed_up:.2f}x"]
        baseline = min(curves[each][threads] for each in curves if each is not Engine.MARKSTEP)
        rows.append([*row, f"{baseline / ours:.2f}x"])
    return format_table(rows, ">" * len(rows[0]))


def format_bars(curves: Curves) -> str:
    """Returns a bar for each engine and thread count, all on one scale."""
    quickest = min(min(seconds.values()) for seconds in curves.values())
    rows = [("engine", "threads", "steps/s", "")]
    for engine, seconds in curves.items():
        rows += [
            (
                engine.value if threads == min(seconds) else "",
                str(threads),
                f"{1 / step:.2f}",
                "#" * max(1, round(_LONGEST_BAR * quickest / step)),
            )
            for threads, step in seconds.items()
        ]
    return format_table(rows, "<>><")


def save_image(curves: Curves, title: str, path: Path) -> None:
    """Plots the speeds on logarithmic axes, where perfect scaling is a straight line."""
    from markstep._support.atomic_file import atomic_write  # Too slow for `markstep --help`.

    figure = import_module("matplotlib.figure").Figure((7, 4.5), layout="constrained")
    axes = figure.subplots()
    counts = list(curves[Engine.MARKSTEP])
    for engine, seconds in curves.items():
        axes.plot(counts, [1 / step for step in seconds.values()], marker="o", label=engine.value)
    per_thread = 1 / curves[Engine.MARKSTEP][counts[0]] / counts[0]
    axes.plot(counts, [per_thread * n for n in counts], ":", color="grey", label="perfect scaling")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2, subs=[1.5])
    axes.set_xticks(counts, map(str, counts))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")
    axes.set(title=title, xlabel="threads", ylabel="steps per second")
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:])
