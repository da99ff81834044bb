"""Where a step's time goes: a row for each kernel, against the machine's peaks."""

from dataclasses import dataclass

from markstep._bench import workloads
from markstep._bench.lazy_step import LazyStep
from markstep._bench.protocol import WARM_UP_STEPS
from markstep._runtime.native import engine
from markstep._support import environment
from markstep._support.text import format_table

_COLUMNS = ("ms", "step", "calls", "GFLOP/s", "peak", "GB/s", "peak", "kernel")
# Kernels below this share of the step get one row together.
_LEAST_SHARE = 0.002


@dataclass(frozen=True)
class _Kernel:
    name: str
    calls: int
    seconds: float
    flops: float
    bytes: float


def measure(model: str, batch_size: int | None, image_size: int | None, seconds: float) -> str:
    """Trains on markstep alone, in this process, and returns the table."""
    environment.KERNEL_TIMES.set(1)
    peak_flops, peak_bytes = engine.measure_peaks()
    with workloads.explained_failures(model):
        step = LazyStep(workloads.build(model, batch_size, image_size))
        first_steps = [step.time(1) for _ in range(WARM_UP_STEPS)]
    engine.take_kernel_times()
    count = max(2, round(seconds / first_steps[-1]))
    step_seconds = step.time(count)
    kernels = sorted(
        (_Kernel(*row) for row in engine.take_kernel_times()), key=lambda k: -k.seconds
    )
    total = _joined("all kernels", kernels)
    small = [kernel for kernel in kernels if kernel.seconds < _LEAST_SHARE * total.seconds]
    rows = kernels[: len(kernels) - len(small)]
    if small:
        rows.append(_joined(f"{len(small)} others", small))

    def cells(kernel: _Kernel) -> tuple[str, ...]:
        flops, streamed = kernel.flops / kernel.seconds, kernel.bytes / kernel.seconds
        return (
            f"{1e3 * kernel.seconds / count:.3f}",
            f"{kernel.seconds / count / step_seconds:.1%}",
            str(kernel.calls // count),
            f"{flops / 1e9:.0f}" if flops else "",
            f"{flops / peak_flops:.0%}" if flops else "",
            f"{streamed / 1e9:.1f}",
            f"{streamed / peak_bytes:.0%}",
            kernel.name,
        )

    table = format_table([_COLUMNS, *map(cells, [*rows, total])], ">>>>>>><")
    return (
        f"{model}: {1e3 * step_seconds:.3f} ms a step; kernels: {engine.instruction_set()}; "
        f"peaks: {peak_flops / 1e9:.0f} GFLOP/s, {peak_bytes / 1e9:.1f} GB/s\n{table}"
    )


def _joined(name: str, kernels: list[_Kernel]) -> _Kernel:
    return _Kernel(
        name,
        sum(kernel.calls for kernel in kernels),
        sum(kernel.seconds for kernel in kernels),
        sum(kernel.flops for kernel in kernels),
        sum(kernel.bytes for kernel in kernels),
    )
