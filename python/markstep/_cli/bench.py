"""The flags and the output of `markstep bench`."""

import argparse
import statistics

from markstep._bench.comparison import Outcome, compare
from markstep._bench.protocol import Engine
from markstep._cli import flag_types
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
        "--seconds",
        type=flag_types.positive_float,
        default=4.0,
        metavar="S",
        help="about how long to time each engine for (default: 4)",
    )


def run(flags: argparse.Namespace) -> None:
    if flags.kernels:
        from markstep._bench import kernel_table  # It imports PyTorch, which a comparison does not.

        print(kernel_table.measure(flags.model, flags.batch_size, flags.image_size, flags.seconds))
        return
    outcomes = compare(
        flags.model, flags.batch_size, flags.image_size, flags.compile, flags.seconds
    )
    print(format_report(flags.model, outcomes))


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
    medians = {engine: statistics.median(seconds) for engine, seconds in times.items()}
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
        f"{model}: input {'x'.join(map(str, ours.ready.input_shape))}, {ours.ready.optimizer}, "
        f"float32; threads: {ours.ready.thread_count}; kernels: {compilation.instruction_set}",
        format_table(rows, "<>>>>"),
        f"markstep compile time: {1e3 * compilation.seconds:.1f} ms in all; "
        f"graphs compiled: {compilation.graph_count}",
        f"markstep runs at {ratios[baseline]:.2f}x the speed of {baseline.value}, "
        "the fastest baseline",
    ]
    return "\n".join(lines)
