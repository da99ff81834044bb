"""The training steps that can be timed: a model, a random batch and an optimizer."""

import contextlib
import difflib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from markstep._models import classifiers, vision
from markstep._models.decoder import Decoder
from markstep._support import optional
from markstep._support.errors import CommandError

_SGD = partial(torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=1e-4)
_ADAMW = partial(torch.optim.AdamW, lr=3e-4)


def _cross_entropy(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(inputs), labels)


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor
    make_optimizer: Callable[..., torch.optim.Optimizer]
    loss: Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor] = _cross_entropy


def _mlp(batch_size: int = 64) -> Workload:
    inputs = torch.randn(batch_size, classifiers.MLP_INPUTS)
    labels = torch.randint(classifiers.CLASS_COUNT, (batch_size,))
    return Workload(classifiers.mlp(), inputs, labels, _ADAMW)


def _mnist(batch_size: int = 128) -> Workload:
    images = torch.randn(batch_size, 1, 28, 28)
    labels = torch.randint(classifiers.CLASS_COUNT, (batch_size,))
    return Workload(classifiers.mnist_net(), images, labels, _SGD)


def _decoder(batch_size: int = 16) -> Workload:
    vocabulary, length = 4096, 128
    model = Decoder(vocabulary, length, width=256, head_count=4, depth=4)
    text = torch.randint(vocabulary, (batch_size, length + 1))
    return Workload(model, text[:, :-1].contiguous(), text[:, 1:].flatten(), _ADAMW)


def _torchvision(name: str, image_size: int, batch_size: int = 16) -> Workload:
    images = torch.randn(batch_size, 3, image_size, image_size)
    labels = torch.randint(vision.CLASS_COUNT, (batch_size,))
    return Workload(vision.build(name, image_size), images, labels, _SGD)


def _resnet18_cifar(batch_size: int = 64) -> Workload:
    """Returns ResNet-18 with the 3x3 stem that is usual for small images."""
    optional.require("torchvision", "resnet18_cifar")
    model = importlib.import_module("torchvision.models").resnet18(num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    images, labels = torch.randn(batch_size, 3, 32, 32), torch.randint(10, (batch_size,))
    return Workload(model, images, labels, _SGD)


_OWN: dict[str, Callable[..., Workload]] = {
    "mlp": _mlp,
    "mnist": _mnist,
    "decoder": _decoder,
    "resnet18_cifar": _resnet18_cifar,
}


def build(name: str, batch_size: int | None, image_size: int | None) -> Workload:
    """Returns the named workload, on the CPU. A size that is None takes the model's default."""
    if name in _OWN:
        if image_size is not None:
            raise CommandError(f"--image-size is for torchvision's models, not for {name}")
        make = _OWN[name]
    elif name in vision.names():
        make = partial(_torchvision, name, image_size or vision.usual_image_size(name))
    else:
        raise CommandError(f"unknown model {name!r}: {_advice(name)}")
    return make() if batch_size is None else make(batch_size)


@contextlib.contextmanager
def explained_failures(name: str) -> Iterator[None]:
    """Turns a model's complaint about its input into one line for the user."""
    try:
        yield
    except (AssertionError, RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise CommandError(f"{name} cannot train at these sizes: {reason}") from error


def _advice(name: str) -> str:
    own = ", ".join(_OWN)
    if not vision.is_installed():
        return f"choose from {own}, or `pip install torchvision` for its classifiers"
    if similar := difflib.get_close_matches(name.lower(), [*_OWN, *vision.names()], n=1):
        return f"did you mean {similar[0]}?"
    return f"choose from {own} and torchvision's classifiers, such as resnet50"
