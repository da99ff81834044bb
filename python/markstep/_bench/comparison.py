"""Starts a worker process for each engine, and lets them take turns."""

import contextlib
import dataclasses
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from markstep._bench.protocol import Engine, Job, Measurement, Ready, receive, send
from markstep._support.errors import CommandError

# Long enough for markstep to overlap recording with execution, as it does in a real loop.
_TURN_SECONDS = 0.25
_MIN_STEPS_PER_TURN = 2
_MIN_TURNS = 3
# Idle OpenMP threads spin for some milliseconds before they sleep, and give the cores back.
_PAUSE_SECONDS = 0.05
_EXIT_TIMEOUT_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class Outcome:
    ready: Ready
    measurements: list[Measurement]

    @property
    def median_seconds(self) -> float:
        return statistics.median(each.seconds_per_step for each in self.measurements)

    @property
    def added_mib(self) -> int:
        return self.measurements[-1].added_mib


class _Worker:
    def __init__(self, process: "subprocess.Popen[bytes]", job: Job) -> None:
        self._process = process
        self.engine = job.engine
        self.outcome = Outcome(self._ask(job), [])

    def measure(self, seconds: float) -> None:
        measurements = self.outcome.measurements
        step_seconds = (
            measurements[-1].seconds_per_step
            if measurements
            else self.outcome.ready.warm_up_seconds[-1]
        )
        time.sleep(_PAUSE_SECONDS)
        measurements.append(self._ask(max(_MIN_STEPS_PER_TURN, round(seconds / step_seconds))))

    def _ask(self, request: Job | int) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            send(self._process.stdin, request)
            reply = receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise CommandError(f"the process for {self.engine.value} ended with {cause}") from None
        if isinstance(reply, CommandError):
            raise reply
        return reply


@contextlib.contextmanager
def _worker_process() -> Iterator["subprocess.Popen[bytes]"]:
    # -P keeps the working directory off the import path. In a session of its own the worker misses
    # Ctrl-C, so it is stopped from here and prints no traceback.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "markstep._bench.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        yield process
    except BaseException:
        process.kill()
        raise
    finally:
        try:
            process.communicate(timeout=_EXIT_TIMEOUT_SECONDS)  # Closing its input ends it.
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()


def fill_compile_cache(model: str) -> None:
    """Lets a later race count the memory of `torch.compile`'s steps, and not of its compiler."""
    with _worker_process() as process:
        _Worker(process, Job(Engine.COMPILE, model, None, None, None))


def compare(
    model: str,
    batch_size: int | None,
    image_size: int | None,
    with_compile: bool,
    seconds: float,
    thread_count: int | None = None,
) -> dict[Engine, Outcome]:
    """Times the model's step on every engine, for about `seconds` each."""
    with contextlib.ExitStack() as processes:

        def start(engine: Engine) -> _Worker:
            process = processes.enter_context(_worker_process())
            return _Worker(process, Job(engine, model, batch_size, image_size, thread_count))

        # One at a time, since the first steps are timed too. Eager goes first, to vet the flags.
        eager = start(Engine.EAGER)
        engines = [Engine.MARKSTEP, Engine.TUNED]
        if with_compile:
            engines.append(Engine.COMPILE)
        workers = [eager]
        for engine in engines:
            print(f"warming up {engine.value}", file=sys.stderr)
            workers.append(start(engine))

        print("taking turns", file=sys.stderr)
        deadline = time.perf_counter() + seconds * len(workers)
        while len(eager.outcome.measurements) < _MIN_TURNS or time.perf_counter() < deadline:
            for worker in workers:
                worker.measure(min(_TURN_SECONDS, seconds / _MIN_TURNS))
        return {worker.engine: worker.outcome for worker in workers}
