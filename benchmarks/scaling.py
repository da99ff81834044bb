"""What ten times the batch, and ten times the depth, cost in time and memory.

Each size runs in a process of its own. Memory is the growth of that process's peak size.
"""

import argparse
import multiprocessing
import resource
import time

import torch
from torch import nn

from markstep._bench import workloads
from markstep._bench.lazy_step import LazyStep
from markstep._models.decoder import Decoder


def decoder(batch, depth):
    tokens = torch.randint(4096, (16 * batch, 128))
    model = Decoder(4096, 128, width=256, head_count=4, depth=4 * depth)
    return workloads.Workload(model, tokens, tokens.flatten(), torch.optim.AdamW)


def resnet(batch, depth):
    from torchvision.models.resnet import BasicBlock, ResNet

    model = ResNet(BasicBlock, [2 * depth] * 4, num_classes=10, zero_init_residual=True)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    images, labels = torch.randn(64 * batch, 3, 32, 32), torch.randint(10, (64 * batch,))
    return workloads.Workload(model, images, labels, lambda p: torch.optim.SGD(p, 0.01, 0.9))


def mlp(batch, depth):
    layers = [each for _ in range(3 * depth) for each in (nn.Linear(128, 128), nn.Tanh())]
    inputs, labels = torch.randn(64 * batch, 128), torch.randint(128, (64 * batch,))
    return workloads.Workload(nn.Sequential(*layers), inputs, labels, torch.optim.AdamW)


MODELS = {make.__name__: make for make in (resnet, decoder, mlp)}


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name, batch, depth):
    import torchvision  # noqa: F401  Its libraries are no part of a step's memory.

    idle = peak_mib()
    step = LazyStep(MODELS[name](batch, depth))
    step.time(3)
    count = max(1, round(0.2 / step.time(1)))
    times, deadline = [], time.perf_counter() + 3
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(step.time(count))
    return min(times), peak_mib() - idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}")
    for name in parser.parse_args().models:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            sizes = [(name, 1, 1), (name, 10, 1), (name, 1, 10)]
            (seconds, memory), *larger = pool.starmap(measure, sizes, chunksize=1)
        print(f"{name:8}{1e3 * seconds:9.2f} ms {memory:5.0f} MiB", end="")
        for what, (its_seconds, its_memory) in zip(("batch", "depth"), larger, strict=True):
            print(f"   {what}: {its_seconds / seconds:.1f}x time,", end="")
            print(f" {its_memory / memory:.1f}x memory", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
