"""Measures how fast a count grows."""

from time import perf_counter

from markstep._support import environment


class RateTracker:
    """Turns counts, usually of samples, into counts per second.

    `smooth_factor` is the weight of the previous result in each `rate()`. It defaults to the
    environment variable `RATE_TRACKER_SMOOTHING`, or 0.8.
    """

    def __init__(self, smooth_factor: float | None = None) -> None:
        if smooth_factor is None:
            smooth_factor = float(environment.RATE_SMOOTHING.get())
        self._smoothing = smooth_factor
        self._start = self._interval_start = perf_counter()
        self._total = self._interval_count = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        """Counts `count` more."""
        self._total += count
        self._interval_count += count

    def rate(self) -> float:
        """Returns the rate since the last call, smoothed with that call's result."""
        now = perf_counter()
        rate = _per_second(self._interval_count, now - self._interval_start)
        if self._rate is not None:
            rate = (1 - self._smoothing) * rate + self._smoothing * self._rate
        self._rate, self._interval_start, self._interval_count = rate, now, 0.0
        return rate

    def global_rate(self) -> float:
        """Returns the rate over the tracker's lifetime."""
        return _per_second(self._total, perf_counter() - self._start)


def _per_second(count: float, seconds: float) -> float:
    return count / seconds if seconds > 0 else 0.0
