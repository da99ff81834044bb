"""Two threads against one, on a training step.

The runs take turns, so that a drift in the machine's speed hits them alike. "Apart" is two
one-thread processes side by side: the most that this machine gives. With one thread, Python records
the next step on the idle core, which matters to a short step; "one core" denies it that.
"""

import argparse
import os
import statistics

import torch
import workload_files

import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
from markstep._bench.lazy_step import LazyStep

MODELS = ("resnet18_cifar", "resnet50", "efficientnet_b0", "decoder", "mnist")


def confine(cpus):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cpus)


def measure(rank, flags, cpus):
    for name in flags.models:
        step = LazyStep(workload_files.build(name, flags.workloads))
        step.time(2)
        count = max(xm.mesh_reduce("count", round(0.3 / step.time(1)), min), 1)
        times = {"one": [], "one core": [], "apart": [], "two": []}
        for _ in range(flags.turns):
            for kind, own in times.items():
                torch.set_num_threads(2 if kind == "two" else 1)
                confine({max(cpus)} if kind == "one core" else cpus)
                xm.rendezvous(kind)
                own.append(step.time(count) if rank == 0 or kind == "apart" else 0)
        times["apart"] = xm.mesh_reduce("apart", torch.tensor(times["apart"]), sum).div(4).tolist()
        if rank == 0:
            one, one_core, apart, two = map(statistics.median, times.values())
            print(
                f"{name:16} {1e3 * two:7.1f} ms {one / two:.2f}x one thread, "
                f"{one_core / two:.2f}x one core (apart: {one / apart:.2f}x one thread)",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="as for markstep bench")
    workload_files.add_flag(parser)
    parser.add_argument("--turns", type=int, default=7)
    xmp.spawn(measure, (parser.parse_args(), os.sched_getaffinity(0)), nprocs=2)
