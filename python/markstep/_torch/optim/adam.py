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
    if torch.compiler.is_compiling() or len(lists) != 6:
        return original(*lists, **options)
    weights, gradients, averages, squares, _, counts = lists
    numbers = list(map(options.get, _NUMBERS))
    is_default_form = (
        weights
        and not has_torch_function(weights)
        and weights[0].is_xla
        and not any(map(options.get, _OTHER_FORMS))
        and options.get("foreach") is not False
        and options.get("grad_scale") is None
        and options.get("found_inf") is None
        and {float, int}.issuperset(map(type, numbers))
        and set(map(type, counts)) == {torch.Tensor}
    )
    decouples = bool(options.get("decoupled_weight_decay"))
    if is_default_form and torch.ops.markstep._try_adam_step.default(
        weights, gradients, averages, squares, counts, *numbers, decouples
    ):
        return None
    return original(*lists, **options)
