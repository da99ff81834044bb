"""The precision that a script allows for matrix products."""

from markstep._runtime.native import engine

_PRECISIONS = ("default", "high", "highest")

_precision = "default"


def get_precision() -> str:
    """Returns the precision that was last set."""
    return _precision


def set_precision(precision: str) -> None:
    global _precision  # noqa: PLW0603
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be one of {list(_PRECISIONS)}, but got {precision!r}")
    if precision != _precision:
        for index in engine.started_devices():
            engine.submit(index)  # A step is compiled for one precision.
    _precision = precision
    engine.set_highest_precision(precision == "highest")
