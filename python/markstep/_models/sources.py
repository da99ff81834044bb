"""Finds an image classifier by name: our own, torchvision's or timm's."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from torch import nn

from markstep._models import classifiers, vision
from markstep._support import optional
from markstep._support.errors import CommandError

_TIMM_PREFIX = "timm/"


@dataclass(frozen=True)
class Source:
    """How to build a model, and the images that it was designed for."""

    # Takes the number of classes and the side of the images.
    build: Callable[[int, int], nn.Module]
    channels: int
    usual_side: int
    usual_class_count: int
    takes_other_sides: bool
    # The mean and the deviation of each channel, if pretrained weights expect them.
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None


_OWN = {
    "digits": Source(lambda classes, _: classifiers.digits_net(classes), 1, 8, 10, False),
    "mnist": Source(lambda classes, _: classifiers.mnist_net(classes), 1, 28, 10, False),
}


def find(name: str, pretrained: bool) -> Source:
    if name in _OWN:
        if pretrained:
            raise CommandError(f"--model {name} has no pretrained weights")
        return _OWN[name]
    if name in vision.names():
        return _from_torchvision(name, pretrained)
    timm_name = name.removeprefix(_TIMM_PREFIX)
    if optional.is_installed("timm") and import_module("timm").is_model(timm_name):
        return _from_timm(timm_name, pretrained)
    raise CommandError(f"unknown model {name!r}: {_advice(timm_name)}")


def _from_torchvision(name: str, pretrained: bool) -> Source:
    if not pretrained:
        return Source(
            lambda classes, side: vision.build(name, side, classes),
            channels=3,
            usual_side=vision.usual_image_size(name),
            usual_class_count=vision.CLASS_COUNT,
            takes_other_sides=not name.startswith(("inception", "maxvit", "vit_")),
        )
    weights = import_module("torchvision.models").get_model_weights(name).DEFAULT
    inputs = weights.transforms()
    return Source(
        lambda classes, _: _fetching(name, partial(vision.pretrained, name, weights, classes)),
        channels=3,
        usual_side=inputs.crop_size[0],
        usual_class_count=vision.CLASS_COUNT,
        takes_other_sides=False,
        statistics=(tuple(inputs.mean), tuple(inputs.std)),
    )


def _from_timm(name: str, pretrained: bool) -> Source:
    timm = import_module("timm")
    try:
        config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # The part after the dot names no weights.
        raise CommandError(f"unknown model {name!r}: {error}") from error
    channels, usual_side, _ = config.input_size

    def build(class_count: int, side: int) -> nn.Module:
        options: dict[str, Any] = {"pretrained": pretrained, "num_classes": class_count}
        if config.fixed_input_size and side != usual_side:
            options["img_size"] = side
        create: Callable[[], nn.Module] = partial(timm.create_model, name, **options)
        return _fetching(name, create) if pretrained else create()

    return Source(
        build,
        channels,
        usual_side,
        config.num_classes or vision.CLASS_COUNT,
        takes_other_sides=not (pretrained or config.fixed_input_size),
        statistics=(tuple(config.mean), tuple(config.std)) if pretrained else None,
    )


def _fetching(name: str, build: Callable[[], nn.Module]) -> nn.Module:
    try:
        return build()
    except Exception as error:  # The libraries and their HTTP clients raise many types.
        cause = str(error).strip().partition("\n")[0]
        raise CommandError(f"cannot get the pretrained weights of {name}: {cause}") from error


def _advice(name: str) -> str:
    if missing := [each for each in ("torchvision", "timm") if not optional.is_installed(each)]:
        return f"`pip install {' '.join(missing)}` adds more models"
    known = [*_OWN, *vision.names(), *import_module("timm").list_models()]
    if similar := difflib.get_close_matches(name.lower(), known, n=1):
        return f"did you mean {similar[0]}?"
    return "choose digits, mnist, or a torchvision or timm name such as resnet18"
