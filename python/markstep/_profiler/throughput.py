"""Measures the speed of a loop by the times at which the device finishes its steps."""

from collections import deque
from concurrent.futures import Future
from typing import Literal, NamedTuple

import numpy as np

from markstep._distributed import replicas
from markstep._profiler.dllogger import Destination, JsonLog
from markstep._runtime import completion
from markstep._runtime.native import engine

_PERCENTILES = (50, 90, 95, 99)


class _Step(NamedTuple):
    number: int
    samples: int
    finish_time: Future[float]


class Throughput:
    """Measures samples per second and step latency on the default device, without stalling it.

    The first `warmup_steps` steps are not measured, and `done` turns true after `steps` more.
    `log` is a file to append to, or a stream, for records in DLLogger's JSON-lines format.
    With replicas, each makes its own meter and calls `finish`; the master writes the log.
    """

    def __init__(
        self,
        *,
        warmup_steps: int = 5,
        steps: int | None = None,
        mode: Literal["train", "validation"] = "train",
        log: Destination | None = None,
    ) -> None:
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps cannot be negative, but got {warmup_steps}")
        if steps is not None and steps < 1:
            raise ValueError(f"steps must be at least 1, but got {steps}")
        if mode not in ("train", "validation"):
            raise ValueError(f"mode must be 'train' or 'validation', but got {mode!r}")
        self._warmup_steps = warmup_steps
        self._last_step = None if steps is None else warmup_steps + steps
        self._mode = mode
        self._log = JsonLog(log) if log is not None and replicas.ordinal() == 0 else None
        self._device_index = engine.default_device()
        self._replica_count = replicas.world_size()
        self._step_count = self._samples = 0
        self._latencies: list[float] = []
        self._previous_finish_time = 0.0
        self._result: dict[str, float] | None = None
        self._running: deque[_Step] = deque()
        self._watch(samples=0)  # Without a warm-up, the clock starts when earlier work is done.

    @property
    def done(self) -> bool:
        """Whether the loop can stop. Later steps are not measured."""
        return self._result is not None or self._step_count == self._last_step

    def step(self, samples: int) -> None:
        """Counts a step of `samples` samples. Call it after the step's last op: it submits them."""
        if samples < 0:
            raise ValueError(f"samples cannot be negative, but got {samples}")
        if self.done:
            return
        self._step_count += 1
        self._watch(int(samples))
        while self._running and self._running[0].finish_time.done():
            self._account_for(self._running.popleft())

    def finish(self) -> dict[str, float]:
        """Waits for the last step and for the other replicas, then logs and returns the result.

        Its keys are `<mode>_throughput`, in samples per second over all replicas, and
        `<mode>_latency_mean`, `_50`, `_90`, `_95` and `_99`, in seconds per step.
        """
        if self._result is None:
            while self._running:
                self._account_for(self._running.popleft())
            self._result = self._summarize()
            if self._log:
                self._log.record((), self._result)
        return dict(self._result)

    def _watch(self, samples: int) -> None:
        finish_time = completion.submit_and_watch(self._device_index)
        self._running.append(_Step(self._step_count, samples, finish_time))

    def _account_for(self, step: _Step) -> None:
        finish_time = step.finish_time.result()
        seconds, self._previous_finish_time = finish_time - self._previous_finish_time, finish_time
        if step.number <= self._warmup_steps:
            return
        self._samples += step.samples
        self._latencies.append(seconds)
        if self._log:
            rate = step.samples * self._replica_count / seconds
            self._log.record((1, step.number), {"batch_samplesps": rate})

    def _summarize(self) -> dict[str, float]:
        shares = replicas.exchange("Throughput.finish", (self._samples, self._latencies))
        latencies = [seconds for _, own in shares for seconds in own]
        if not latencies:
            raise RuntimeError(
                f"no step was measured: the loop ended after {self._step_count} steps, "
                f"and the first {self._warmup_steps} are warm-up"
            )
        # The replicas run side by side, so the job lasts as long as the slowest of them.
        duration = max(sum(own) for _, own in shares)
        figures = {
            "throughput": sum(samples for samples, _ in shares) / duration,
            "latency_mean": np.mean(latencies),
            **{f"latency_{rank}": np.percentile(latencies, rank) for rank in _PERCENTILES},
        }
        return {f"{self._mode}_{name}": float(value) for name, value in figures.items()}
