"""The file of numbered metrics reports."""

import itertools
import os
import sys

from markstep._distributed import replicas
from markstep._runtime import metrics_report
from markstep._support import environment

_report_numbers = itertools.count()


def save_metrics(metrics_file: str | os.PathLike[str] | None = None) -> None:
    """Appends a numbered report to a file, or to `STDOUT` or `STDERR`.

    The default is `XLA_METRICS_FILE`, to which one of several replicas adds `.<ordinal>`.
    Without either, does nothing.
    """
    destination = os.fspath(metrics_file or environment.METRICS_FILE.get())
    if not destination:
        return
    text = f"[MetricsData; step={next(_report_numbers)}]\n{metrics_report.full_report()}\n"
    if stream := {"STDOUT": sys.stdout, "STDERR": sys.stderr}.get(destination):
        stream.write(text)
        return
    if not metrics_file and replicas.world_size() > 1:
        destination += f".{replicas.ordinal()}"
    with open(destination, "a", encoding="utf-8") as file:
        file.write(text)


def after_step(_device_index: int) -> None:
    if environment.METRICS_FILE.get() and replicas.ordinal() == 0:
        save_metrics()
