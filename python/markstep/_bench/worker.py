"""The process that holds one engine, and takes steps when asked."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import IO

import torch
import torch._dynamo  # Every optimizer imports it, and its size is no part of a step's memory.

from markstep._bench import workloads
from markstep._bench.protocol import WARM_UP_STEPS, Engine, Job, Measurement, Ready, receive, send
from markstep._bench.steps import CompiledStep, Step, TunedStep
from markstep._support.errors import CommandError


def _peak_mib() -> int:
    # getrusage would also count the peak of the process that started this one.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def _make_step(engine: Engine, workload: workloads.Workload) -> Step:
    if engine is Engine.MARKSTEP:
        # Imported here, to keep markstep's changes to PyTorch out of the other engines' processes.
        from markstep._bench.lazy_step import LazyStep

        return LazyStep(workload)
    if engine is Engine.COMPILE:
        return CompiledStep(workload)
    if engine is Engine.TUNED:
        return TunedStep(workload)
    return Step(workload, torch.device("cpu"), channels_last=False)


def _warm_up(job: Job) -> tuple[Step, Ready]:
    torch.manual_seed(0)
    if job.thread_count is not None:
        torch.set_num_threads(job.thread_count)
    # Eager goes first. If another engine then fails, it is at fault, and its traceback is kept.
    is_first = job.engine is Engine.EAGER
    with workloads.explained_failures(job.model) if is_first else contextlib.nullcontext():
        workload = workloads.build(job.model, job.batch_size, job.image_size)
        step = _make_step(job.engine, workload)
        seconds = [step.time(1) for _ in range(WARM_UP_STEPS)]
    optimizer = type(step.optimizer).__name__
    return step, Ready(tuple(workload.inputs.shape), optimizer, torch.get_num_threads(), seconds)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    idle_mib = _peak_mib()
    try:
        step, ready = _warm_up(receive(requests))
    except CommandError as error:
        send(replies, error)
        return
    send(replies, ready)
    while True:
        seconds = step.time(receive(requests))
        send(replies, Measurement(seconds, step.compilation(), _peak_mib() - idle_mib))


def _main() -> None:
    # Replies get standard output to themselves. Whatever a library prints goes to standard error.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.suppress(EOFError, BrokenPipeError), replies:  # The command has ended.
        _serve(sys.stdin.buffer, replies)


if __name__ == "__main__":
    _main()
