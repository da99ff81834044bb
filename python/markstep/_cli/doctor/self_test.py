"""Loads the engine and trains a small network on it. It prints a name, a tab and a value a line."""

import copy
import sys

import torch
from torch import nn

from markstep import device, sync
from markstep._runtime.devices import devices
from markstep._runtime.native import engine

_STEPS = 5
_TOLERANCE = 1e-3


def _losses(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    losses = []
    for _ in range(_STEPS):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        torch.autograd.backward(loss)
        # By hand, as PyTorch's optimizers take seconds to import.
        with torch.no_grad():
            for weight in model.parameters():
                weight.sub_(0.1 * weight.grad)  # type: ignore[operator, unused-ignore]
        sync()
        losses.append(loss.item())
    return torch.tensor(losses)


def main() -> None:
    print(f"instruction set\t{engine.instruction_set()}")
    print(f"threads\t{torch.get_num_threads()}")
    print(f"devices\t{', '.join(map(str, devices()))}", flush=True)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)
    )
    images, labels = torch.randn(16, 1, 8, 8), torch.randint(4, (16,))
    xla = device()
    found = _losses(copy.deepcopy(model).to(xla), images.to(xla), labels.to(xla))
    error = (found - _losses(model, images, labels)).abs().max().item()
    if not error <= _TOLERANCE:
        sys.exit(f"the losses differ from eager PyTorch's by {error:.2g}")
    print(f"self-test\tpassed: {_STEPS} steps' losses are within {error:.0e} of eager PyTorch's")


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
