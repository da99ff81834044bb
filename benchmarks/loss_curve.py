"""Trains one ResNet-18 on Fashion-MNIST twice, on markstep and on eager PyTorch, side by side.

Both start from the same weights and see the same batches. Rounding soon sends them apart step by
step, so the losses are printed as means over stretches of steps.
"""

import argparse
import copy
import time
from pathlib import Path

import torch
import torchvision
from torch.nn import functional

import torch_xla
from markstep._datasets import detect

BATCH_SIZE = 128
STRETCHES = 8


def as_tensors(split):
    return (torch.from_numpy(split.images) / 255 - 0.286) / 0.353, torch.from_numpy(split.labels)


def train(model, device, dataset, steps):
    """Returns each step's loss, and the test accuracy."""
    model = copy.deepcopy(model).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
    images, labels = as_tensors(dataset.train)
    order = torch.randperm(steps * BATCH_SIZE, generator=torch.Generator().manual_seed(0))
    losses = []
    for batch in (order % len(labels)).split(BATCH_SIZE):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images[batch].to(device)), labels[batch].to(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        torch_xla.sync()
    images, labels = as_tensors(dataset.test)
    with torch.no_grad():
        guesses = [model.eval()(part.to(device)).argmax(1).cpu() for part in images.split(500)]
    return torch.stack(losses).cpu(), (torch.cat(guesses) == labels).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--steps", type=int, default=464, help="the default is about an epoch")
    flags = parser.parse_args()
    dataset = detect.read_dataset(flags.data)
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=10)
    # A gentler stem leaves maps of 14, 7, 4 and 2 pixels, so that Winograd takes part.
    model.conv1, model.maxpool = torch.nn.Conv2d(1, 64, 3, 2, 1, bias=False), torch.nn.Identity()
    for name, device in (("markstep", torch_xla.device()), ("eager", torch.device("cpu"))):
        start = time.perf_counter()
        losses, accuracy = train(model, device, dataset, flags.steps)
        curve = " ".join(f"{part.mean():.3f}" for part in losses.chunk(STRETCHES))
        seconds = time.perf_counter() - start
        print(f"{name:9} loss {curve}  accuracy {accuracy:.2%}  {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
