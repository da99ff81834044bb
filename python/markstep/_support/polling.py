"""Waits for a condition that nothing signals."""

import time
from collections.abc import Iterator


def backoff(seconds: float) -> Iterator[None]:
    """Yields at once, and then after sleeps that grow longer, until `seconds` have passed."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while True:
        yield
        if time.monotonic() >= deadline:
            return
        time.sleep(pause)
        pause = min(1.5 * pause, 0.2)
