"""Every environment variable that the Python layer reads. Each is read when it is needed."""

import os

DEFAULT_PORT = "12355"


def metrics_file() -> str | None:
    """Where each step end appends the metrics report: a path, `STDOUT` or `STDERR`."""
    return os.environ.get("XLA_METRICS_FILE") or None


def rate_smoothing() -> float:
    """The weight that a `RateTracker` gives to its previous result."""
    return float(os.environ.get("RATE_TRACKER_SMOOTHING") or 0.8)


def sync_waits() -> bool:
    """Whether every step end blocks until its work is done."""
    return _is_on("XLA_SYNC_WAIT")


def debugs_gc() -> bool:
    """Whether `xm.run_gc` reports what it did."""
    return _is_on("XLA_DEBUG_GC")


def comparator_folder() -> str | None:
    """Where the model comparator saves tensors, unless it was given a folder."""
    return os.environ.get("MODELCMP_SAVEDIR") or None


def shard_count(default: int) -> int:
    """The number of processes among which an outside launcher divides the data."""
    return int(os.environ.get("XRT_SHARD_WORLD_SIZE") or default)


def shard_ordinal(default: int) -> int:
    """This process's place among those."""
    return int(os.environ.get("XRT_SHARD_ORDINAL") or default)


def master_address() -> str:
    return os.environ.get("MASTER_ADDR") or "localhost"


def collective_timeout() -> float:
    """The seconds that a replica waits for a silent partner."""
    words = os.environ.get("MARKSTEP_COLLECTIVE_TIMEOUT") or "1800"
    try:
        seconds = float(words)
    except ValueError:
        seconds = 0
    if not 0.001 <= seconds <= 1e9:
        raise ValueError(
            f"MARKSTEP_COLLECTIVE_TIMEOUT must be a positive number of seconds, not {words!r}"
        )
    return seconds


def chosen_threads() -> int | None:
    """The thread count that the user gave each process."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) > 0 else None


def device_type() -> str | None:
    return os.environ.get("PJRT_DEVICE") or None


def set_device_type(name: str) -> None:
    os.environ["PJRT_DEVICE"] = name


def select_default_device_type() -> None:
    if device_type() is None and _is_on("PJRT_SELECT_DEFAULT_DEVICE", default="1"):
        set_device_type("CPU")


def turn_off_hub_kernels() -> None:
    """Hugging Face has no kernels for `xla`, and asking for them raises in `model.train()`."""
    os.environ.setdefault("USE_HUB_KERNELS", "0")


def _is_on(name: str, default: str = "") -> bool:
    return os.environ.get(name, default).lower() not in ("", "0", "false")
