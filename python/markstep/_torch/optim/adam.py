"""Records the default form of Adam and AdamW with one call, in place of a dozen."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import has_torch_function

from markstep._torch.patching import wrap

_NUMBERS = ("lr", "beta1", "beta2", "weight_decay", "eps")
_OTHER_FORMS = ("fused", "capturable", "differentiable", "amsgrad", "maximize", "has_complex")


def install() -> None:
    wrap(importlib.import_module("torch.optim.adam"), "adam", _adam)


def _adam(original: Callable[..., None], *lists: Any, **options: Any) -> None:
    if torch.compiler.is_compiling() or not _try_step(lists, options):
        original(*lists, **options)


def _try_step(lists: tuple[Any, ...], options: dict[str, Any]) -> bool:
    if len(lists) != 6 or not lists[0] or has_torch_function(lists[0]) or not lists[0][0].is_xla:
        return False
    numbers = list(map(options.get, _NUMBERS))
    if (
        any(map(options.get, _OTHER_FORMS))
        or options.get("foreach") is False
        or options.get("grad_scale") is not None
        or options.get("found_inf") is not None
        or not {float, int}.issuperset(map(type, numbers))
        or set(map(type, lists[5])) != {torch.Tensor}
    ):
        return False
    decouples = bool(options.get("decoupled_weight_decay"))
    step = torch.ops.markstep._try_adam_step.default
    return bool(step(*lists[:4], lists[5], *numbers, decouples))
