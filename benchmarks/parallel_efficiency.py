"""How far a training step can scale on many cores, measured on a machine that has few.

The step is planned for N threads. Its tasks then run one after another, and each task and each
serial stretch is timed by the CPU clock. The efficiency is the step's work over N times the time
that N threads would need for those tasks. It is a bound: it ignores shared bandwidth, clock speeds
and the cost of waking threads.

ATen's kernels hide their tasks, so they count as serial. A second figure has them scale perfectly.
"""

import argparse
import collections
import heapq
import os
import time
from dataclasses import dataclass, field

# ATen's idle threads would spin, and that would count as work.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

import torch
import workload_files

import torch_xla
import torch_xla.core.xla_model as xm
from markstep import _engine
from markstep._bench.protocol import WARM_UP_STEPS
from markstep._support.text import format_table

MODELS = ("resnet50", "efficientnet_b0", "decoder")
CAUSES = ("serial", "few tasks", "imbalance", "ATen")
WARM_UP_BATCH_SIZE = 2


def makespan(tasks, threads):
    """Returns the time of one run, with the pool's rule: own range first, and then steal."""
    edges = [-(-len(tasks) * thread // threads) for thread in range(threads + 1)]
    queues = [collections.deque(tasks[edges[n] : edges[n + 1]]) for n in range(threads)]
    # A thread that was dealt no task is not woken.
    free_at = [(0.0, thread) for thread in range(threads) if queues[thread]]
    for _ in tasks:
        now, thread = heapq.heappop(free_at)
        if queues[thread]:
            seconds = queues[thread].popleft()
        else:
            victim = min((n for n in range(threads) if queues[n]), key=lambda n: n ^ thread)
            seconds = queues[victim].pop()
        heapq.heappush(free_at, (now + seconds, thread))
    return max(free_at, default=(0.0,))[0]


@dataclass
class Cost:
    """Seconds of work, and the seconds by which each cause exceeds a perfect split of it."""

    work: float = 0.0
    calls: int = 0
    lost: collections.Counter = field(default_factory=collections.Counter)
    task_counts: list = field(default_factory=list)  # Of each run of the last call.

    def add(self, call, threads):
        _, planned_threads, serial, aten, runs = call
        self.calls += 1
        self.task_counts = [len(tasks) for tasks in runs]
        self.work += serial + aten + sum(map(sum, runs))
        self.lost["serial"] += serial * (1 - 1 / threads)
        self.lost["ATen"] += aten * (1 - 1 / threads)
        for tasks in runs:
            cause = "few tasks" if min(len(tasks), planned_threads) < threads else "imbalance"
            self.lost[cause] += makespan(tasks, planned_threads) - sum(tasks) / threads

    def seconds(self, threads):
        return self.work / threads + self.lost.total()


class Trainer:
    def __init__(self, workload):
        self.model, self.loss = workload.model.to(torch_xla.device()), workload.loss
        self.optimizer = workload.make_optimizer(self.model.parameters())

    def step(self, batch):
        """Returns the CPU seconds of recording one step, and its timed kernels."""
        start = time.process_time()
        inputs, labels = (each.to(torch_xla.device()) for each in (batch.inputs, batch.labels))
        self.optimizer.zero_grad()
        loss = self.loss(self.model, inputs, labels)
        loss.backward()
        self.optimizer.step()
        recording = time.process_time() - start
        torch_xla.sync()
        xm.wait_device_ops()
        loss.item()
        return recording, _engine.take_task_times()


def quickest(steps):
    """Returns the calls of one step, with the least time that each task took in any of them."""

    def least(values):
        first = values[0]
        if isinstance(first, list | tuple):
            return [least(same) for same in zip(*values, strict=True)]
        return min(values)

    def outline(calls):
        return [(name, [len(tasks) for tasks in runs]) for name, *_, runs in calls]

    return least([calls for calls in steps if outline(calls) == outline(steps[-1])])


def measure(trainer, batch, threads, step_count):
    torch.set_num_threads(threads)
    recordings, steps = zip(*(trainer.step(batch) for _ in range(step_count)), strict=True)
    return min(recordings), quickest(steps)


def total_cost(calls, threads):
    total = Cost()
    for call in calls:
        total.add(call, threads)
    return total


def report(calls, threads, row_count):
    total, kernels = total_cost(calls, threads), collections.defaultdict(Cost)
    for call in calls:
        kernels[call[0]].add(call, threads)
    step, ideal = total.seconds(threads), total.work / threads

    def cells(name, cost):
        return (
            *(f"{cost.lost[each] / step:.2%}" if cost.lost[each] > 0 else "" for each in CAUSES),
            f"{1e3 * cost.work:.1f}",
            str(cost.calls),
            "+".join(map(str, cost.task_counts[:4])) if cost is not total else "",
            name,
        )

    worst = sorted(kernels.items(), key=lambda each: -each[1].lost.total())[:row_count]
    rows = [cells(*each) for each in [*worst, ("all kernels", total)]]
    run_count = sum(len(tasks) > 1 for *_, runs in calls for tasks in runs)
    return (
        f"efficiency {ideal / step:.1%} ({ideal / (step - total.lost['ATen']):.1%} if ATen scales "
        f"perfectly); {total.work:.3f} s of work in {run_count} parallel runs would take "
        f"{1e3 * step:.1f} ms. Shares of that time lost to:\n"
        + format_table([(*CAUSES, "work ms", "calls", "tasks", "kernel"), *rows], ">>>>>>><")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="as for markstep bench")
    workload_files.add_flag(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64], metavar="N")
    parser.add_argument("--samples-per-thread", type=float, default=4, metavar="N")
    parser.add_argument("--steps", type=int, default=2, help="each task's least time counts")
    parser.add_argument("--rows", type=int, default=12, help="kernels in the table")
    parser.add_argument(
        "--against-one-thread",
        action="store_true",
        help="also run the plan for one thread, to show the work that splitting adds",
    )
    flags = parser.parse_args()
    _engine.set_task_timing(True)
    for name in flags.models:
        workload = workload_files.build(name, flags.workloads)
        trainer = Trainer(workload)
        # Small steps make the optimizer's state and settle the layouts.
        measure(trainer, workload_files.resized(workload, WARM_UP_BATCH_SIZE), 1, WARM_UP_STEPS)
        for threads in flags.threads:
            batch_size = max(1, round(threads * flags.samples_per_thread))
            batch = workload_files.resized(workload, batch_size)
            recording, calls = measure(trainer, batch, threads, flags.steps)
            print(f"\n{name}, {threads} threads, batch {batch_size}: ", end="")
            print(report(calls, threads, flags.rows))
            print(f"Python records a step in {1e3 * recording:.1f} ms, beside the previous step.")
            if flags.against_one_thread:
                alone = total_cost(measure(trainer, batch, 1, flags.steps)[1], 1).work
                efficiency = alone / threads / total_cost(calls, threads).seconds(threads)
                print(f"One thread's plan takes {alone:.3f} s: efficiency {efficiency:.1%}.")
            torch.xla.empty_cache()


if __name__ == "__main__":
    main()
