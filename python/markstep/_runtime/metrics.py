"""The engine's counters and metrics.

A counter is one number. A metric is a series of samples, such as one time per compiled graph.
"""

from collections.abc import Iterable

from markstep._runtime.metrics_report import full_report, report
from markstep._runtime.native import engine

# `item()` has a counter like those of the fallback ops, but is only a read.
READ_OP = "aten::_local_scalar_dense"

_SHORT_REPORT_METRICS = (
    "CompileTime",
    "ExecuteTime",
    "ExecuteReplicatedTime",
    "TransferToDeviceTime",
    "TransferFromDeviceTime",
)
_SHORT_REPORT_COUNTERS = ("CachedCompile", "MarkStep", "DynamoSyncInputExecuteTime")


def counter_names() -> list[str]:
    """Returns the names of the counters in use."""
    return sorted(engine.counter_names())


def counter_value(name: str) -> int | None:
    """Returns a counter's value, or None if it is unused or cleared."""
    return engine.counter_value(name)


def metric_names() -> list[str]:
    """Returns the names of the metrics in use."""
    return sorted(engine.metric_names())


def metric_data(name: str) -> tuple[int, float, tuple[tuple[float, float], ...]] | None:
    """Returns a metric's sample count, their sum, and the latest `(seconds, value)` samples.

    Times are in nanoseconds. Returns None if the metric is unused or cleared.
    """
    data = engine.metric_data(name)
    if data is None:
        return None
    count, accumulator, samples = data
    return count, accumulator, tuple(samples)


def executed_fallback_ops() -> list[str]:
    """Returns the ops that fell back on PyTorch's CPU kernels, as `aten::<op>`. A read does not."""
    return [name for name in _aten_counters() if name != READ_OP]


def _aten_counters() -> list[str]:
    return [name for name in counter_names() if name.startswith("aten::") and counter_value(name)]


def clear_counters() -> None:
    """Resets every counter."""
    engine.clear_counters()


def clear_metrics() -> None:
    """Drops every metric's samples."""
    engine.clear_metrics()


def clear_all() -> None:
    """Resets the counters and the metrics."""
    clear_counters()
    clear_metrics()


def metrics_report() -> str:
    """Returns every metric and counter in use, as text."""
    return full_report()


def short_metrics_report(
    counter_names: Iterable[str] | None = None, metric_names: Iterable[str] | None = None
) -> str:
    """Returns the named metrics and counters (default: the main ones), then the `aten::` ones."""
    metrics = _SHORT_REPORT_METRICS if metric_names is None else metric_names
    counters = _SHORT_REPORT_COUNTERS if counter_names is None else counter_names
    return report(metrics, dict.fromkeys([*counters, *_aten_counters()]))
