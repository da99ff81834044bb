"""Appends the metrics report to a file, usually imported as `ms`."""

from markstep._profiler.metrics_file import save_metrics

__all__ = ["save_metrics"]
