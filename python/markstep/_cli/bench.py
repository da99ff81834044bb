"""The flags and the output of `markstep bench`."""

import argparse
import os
import sys
from pathlib import Path

from markstep._bench import scaling_curve
from markstep._bench.comparison import Outcome, compare
from markstep._bench.protocol import Engine
from markstep._cli import flag_types
from markstep._support import optional
from markstep._support.errors import CommandError
from markstep._support.text import format_table

SUMMARY = "Time a training step on markstep and on eager PyTorch."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="mlp, mnist, decoder, resnet18_cifar, or a torchvision classifier such as resnet50",
    )
    parser.add_argument(
        "--batch-size",
        type=flag_types.positive_int,
        metavar="N",
        help="samples per step (default: 64 for mlp and resnet18_cifar, 128 for mnist, else 16)",
    )
    parser.add_argument(
        "--image-size",
        type=flag_types.positive_int,
        metavar="N",
        help="the side of a torchvision model's images (default: 224; 299 for inception_v3)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--compile",
        action="store_true",
        help="time torch.compile too; it may take minutes to start",
    )
    mode.add_argument(
        "--kernels",
        action="store_true",
        help="only list markstep's kernels by time, against the machine's peaks",
    )
    parser.add_argument(
        "--threads",
        type=flag_types.thread_counts,
        metavar="N,N,...",
        help="time each engine at these thread counts, such as 1,2,4,8, and chart how it scales",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="with --threads, also save the curves as a .png, .svg or .pdf image",
    )
    parser.add_argument(
        "--seconds",
        type=flag_types.positive_float,
        default=4.0,
        metavar="S",
        help="about how long to time each engine for (default: 4)",
    )


def run(flags: argparse.Namespace) -> None:
    if flags.plot is not None and flags.threads is None:
        raise CommandError("--plot needs --threads")
    if flags.threads is not None:
        _measure_scaling(flags)
        return
    if flags.kernels:
        from markstep._bench import kernel_table  # It imports PyTorch, which a comparison does not.

        print(kernel_table.measure(flags.model, flags.batch_size, flags.image_size, flags.seconds))
        return
    outcomes = compare(
        flags.model, flags.batch_size, flags.image_size, flags.compile, flags.seconds
    )
    print(format_report(flags.model, outcomes))


def _measure_scaling(flags: argparse.Namespace) -> None:
    if flags.kernels:
        raise CommandError("--threads cannot be combined with --kernels: set OMP_NUM_THREADS")
    if flags.plot is not None:
        _require_image_path(flags.plot)
    curves: scaling_curve.Curves = {}
    for count in flags.threads:
        print(f"threads: {count}", file=sys.stderr)
        outcomes = compare(
            flags.model, flags.batch_size, flags.image_size, flags.compile, flags.seconds, count
        )
        for engine in Engine:
            if engine in outcomes:
                curves.setdefault(engine, {})[count] = outcomes[engine].median_seconds
    title = _describe_step(flags.model, outcomes[Engine.MARKSTEP])
    print(f"{title}; processors: {len(os.sched_getaffinity(0))}")
    print(scaling_curve.format_times(curves), scaling_curve.format_bars(curves), sep="\n\n")
    if flags.plot is not None:
        scaling_curve.save_image(curves, title, flags.plot)


def _require_image_path(path: Path) -> None:
    """Refuses now what would otherwise fail after minutes of timing."""
    if path.suffix.lower() not in scaling_curve.IMAGE_SUFFIXES:
        suffixes = ", ".join(scaling_curve.IMAGE_SUFFIXES)
        raise CommandError(f"--plot: expected a name that ends in one of {suffixes}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise CommandError(f"--plot: cannot write {str(path)!r}")
    optional.require("matplotlib", "--plot")


def _describe_step(model: str, outcome: Outcome) -> str:
    shape = "x".join(map(str, outcome.ready.input_shape))
    return f"{model}: input {shape}, {outcome.ready.optimizer}, float32"


def format_report(model: str, outcomes: dict[Engine, Outcome]) -> str:
    """Returns a table with a row per engine, and markstep's speed against the best baseline."""
    ours = outcomes[Engine.MARKSTEP]
    compilation = ours.measurements[-1].compilation
    assert compilation is not None
    times = {
        engine: [each.seconds_per_step for each in outcomes[engine].measurements]
        for engine in Engine
        if engine in outcomes
    }
    medians = {engine: outcomes[engine].median_seconds for engine in times}
    ratios = {engine: median / medians[Engine.MARKSTEP] for engine, median in medians.items()}
    baseline = min(
        (engine for engine in ratios if engine is not Engine.MARKSTEP), key=ratios.__getitem__
    )

    rows = [("engine", "median ms", "best ms", "first steps s", "time ratio")]
    rows += [
        (
            engine.value,
            f"{1e3 * medians[engine]:.3f}",
            f"{1e3 * min(seconds):.3f}",
            f"{sum(outcomes[engine].ready.warm_up_seconds):.2f}",
            f"{ratios[engine]:.2f}x",
        )
        for engine, seconds in times.items()
    ]
    lines = [
        f"{_describe_step(model, ours)}; threads: {ours.ready.thread_count}; "
        f"kernels: {compilation.instruction_set}",
        format_table(rows, "<>>>>"),
        f"markstep compile time: {1e3 * compilation.seconds:.1f} ms in all; "
        f"graphs compiled: {compilation.graph_count}",
        f"markstep runs at {ratios[baseline]:.2f}x the speed of {baseline.value}, "
        "the fastest baseline",
    ]
    return "\n".join(lines)
