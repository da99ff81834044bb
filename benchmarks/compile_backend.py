"""Times training through `torch.compile(model, backend="markstep")` against eager PyTorch.

The loss and the optimizer stay in plain PyTorch. Each side runs in a process of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import torch

from markstep._bench import workloads


def measure(name, backend, seconds):
    """Returns the seconds of the first step, imports included, and of a later one."""
    torch.manual_seed(0)
    work = workloads.build(name, None, None)
    start = time.perf_counter()
    model = work.model if backend == "eager" else torch.compile(work.model, backend=backend)
    optimizer, times = work.make_optimizer(work.model.parameters()), []
    while len(times) < 8 or sum(times[3:]) < seconds:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(work.inputs), work.labels).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        start = time.perf_counter()
    return times[0], statistics.median(times[3:])


def measure_apart(name, backend, seconds):
    command = [sys.executable, __file__, name, f"--seconds={seconds}", f"--only={backend}"]
    return json.loads(subprocess.check_output(command))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet18_cifar", "decoder"])
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--only", help="time one back end here, and print JSON")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.names[0], args.only, args.seconds)))
        return
    print(f"{'':16}  eager ms  markstep ms  speed-up  first step s")
    for name in args.names:
        _, eager = measure_apart(name, "eager", args.seconds)
        first, ours = measure_apart(name, "markstep", args.seconds)
        print(f"{name:16}{1e3 * eager:10.1f}{1e3 * ours:13.1f}{eager / ours:9.2f}x{first:14.1f}")


if __name__ == "__main__":
    main()
