"""torchvision's classifiers, by name. torchvision is optional."""

from importlib import import_module
from typing import Any, cast

from torch import nn

from markstep._support import optional

CLASS_COUNT = 1000


def is_installed() -> bool:
    return optional.is_installed("torchvision")


def names() -> list[str]:
    """Returns the names of the classifiers, or none if torchvision is not installed."""
    if not is_installed():
        return []
    models = import_module("torchvision.models")
    return list(models.list_models(models))


def build(name: str, image_size: int, class_count: int = CLASS_COUNT) -> nn.Module:
    """Returns an untrained classifier whose output is one tensor of logits."""
    options: dict[str, object] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": image_size}
    models = import_module("torchvision.models")
    model: nn.Module = models.get_model(name, num_classes=class_count, **options)
    return model


def pretrained(name: str, weights: object, class_count: int) -> nn.Module:
    """Returns a trained classifier, with a new last layer unless it has ImageNet's class count."""
    model: Any = import_module("torchvision.models").get_model(name, weights=weights)
    if name == "inception_v3":
        model.aux_logits, model.AuxLogits = False, None
    if class_count != CLASS_COUNT:
        *_, (path, last) = (
            pair for pair in model.named_modules() if isinstance(pair[1], nn.Linear | nn.Conv2d)
        )
        inputs = last.weight.size(1)
        if isinstance(last, nn.Linear):
            model.set_submodule(path, nn.Linear(inputs, class_count, last.bias is not None))
        else:
            model.set_submodule(path, nn.Conv2d(inputs, class_count, 1))
    return cast(nn.Module, model)


def usual_image_size(name: str) -> int:
    return 299 if name == "inception_v3" else 224
