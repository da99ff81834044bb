"""Measures what scopes and a capture add to `mnist`'s step.

Short rounds of each take turns, and each is compared with the plain round beside it, since a
machine's speed drifts by more than these costs.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
import timeit

import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.profiler as xp
from markstep._bench import workloads

STEPS_IN_A_ROUND = 20
SCOPES_IN_A_STEP = 4


def make_timer():
    work, device = workloads.build("mnist", None, None), torch_xla.device()
    model = work.model.to(device)
    optimizer = work.make_optimizer(model.parameters())

    def seconds_a_step(scope):
        start = time.perf_counter()
        for step in range(STEPS_IN_A_ROUND):
            with scope("step", step_num=step):
                optimizer.zero_grad()
                with scope("forward"):
                    logits = model(work.inputs.to(device))
                    loss = torch.nn.functional.cross_entropy(logits, work.labels.to(device))
                with scope("backward"):
                    loss.backward()
                with scope("update"):
                    optimizer.step()
                torch_xla.sync()
        xm.wait_device_ops()
        return (time.perf_counter() - start) / STEPS_IN_A_ROUND

    return seconds_a_step


def no_scope(name, **details):
    return contextlib.nullcontext()


def empty_scope():
    with xp.Trace("empty"):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds = parser.parse_args().rounds
    seconds_a_step = make_timer()
    seconds_a_step(no_scope)
    plain, scoped, captured, writing = [], [], [], []
    with tempfile.TemporaryDirectory() as logdir:
        for number in range(rounds):
            pair = [(plain, no_scope), (scoped, xp.Trace)]
            for times, scope in reversed(pair) if number % 2 else pair:
                times.append(seconds_a_step(scope))
            xp.start_trace(logdir)
            captured.append(seconds_a_step(xp.Trace))
            writing.append(timeit.timeit(xp.stop_trace, number=1) / STEPS_IN_A_ROUND)
    step = statistics.median(plain)
    print(f"no scopes             {1e3 * step:.3f} ms a step")
    for name, times in ("scopes", scoped), ("scopes, in a capture", captured):
        low, middle, high = statistics.quantiles(
            a / b - 1 for a, b in zip(times, plain, strict=True)
        )
        print(f"{name:22}{middle:+.1%} (quartiles {low:+.1%} and {high:+.1%})")
    scope = min(timeit.repeat(empty_scope, number=10_000, repeat=5)) / 10_000
    share = SCOPES_IN_A_STEP * scope / step
    print(f"one scope alone       {1e6 * scope:.2f} µs, so a step's are {share:.2%} of it")
    print(f"writing the files     {1e3 * statistics.median(writing):.3f} ms for each captured step")


if __name__ == "__main__":
    main()
