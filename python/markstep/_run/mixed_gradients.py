"""Accepts a gradient on the other side from its tensor, wherever a script can hand one over."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge
from torch.utils.hooks import BackwardHook

from markstep._run.wrapping import transparent, wrap
from markstep._runtime.native import engine


def install() -> None:
    wrap(torch.autograd, "_make_grads", _make_root_gradients)
    for name in ("apply", "apply_boxed"):
        if hasattr(BackwardCFunction, name):
            wrap(BackwardCFunction, name, _run_custom_backward)
    wrap(Tensor, "register_hook", _register_hook)
    wrap(BackwardHook, "__init__", _prepare_module_hooks)
    wrap(nn.Module, "_get_backward_hooks", _prepare_old_module_hooks)
    Tensor.__setattr__ = _set_attribute  # type: ignore[method-assign, assignment, unused-ignore]


@transparent
def is_across(tensor: Tensor, device: torch.device) -> bool:
    """Whether one of the two is the host, and the other our device."""
    return {tensor.device.type, device.type} == {"cpu", "xla"}


@transparent
def _on(device: torch.device, gradient: Any) -> Any:
    if not isinstance(gradient, Tensor) or not is_across(gradient, device):
        return gradient
    # The device has no sparse tensors.
    return gradient.to_dense().to(device)


@transparent
def _beside(tensor: object, gradient: Any) -> Any:
    if isinstance(tensor, GradientEdge):
        return _on(tensor.node._input_metadata[tensor.output_nr].device, gradient)
    return _on(tensor.device, gradient) if isinstance(tensor, Tensor) else gradient


@transparent
def _make_root_gradients(
    original: Callable[..., Any], outputs: Sequence[object], *args: Any, **kwargs: Any
) -> tuple[Any, ...]:
    return tuple(map(_beside, outputs, original(outputs, *args, **kwargs)))


@transparent
def _run_custom_backward(original: Callable[..., Any], context: Any, *args: Any) -> Any:
    result = original(context, *args)
    gradients = list(result) if isinstance(result, tuple) else [result]
    wanted = [index for index, is_wanted in enumerate(context.needs_input_grad) if is_wanted]
    devices = engine.gradient_devices()
    # The counts differ if the script has called the node itself, or returned too few gradients.
    if len(wanted) != len(devices) or len(gradients) < len(context.needs_input_grad):
        return result
    for index, device in zip(wanted, devices, strict=True):
        gradients[index] = _on(torch.device(device), gradients[index])
    return tuple(gradients) if isinstance(result, tuple) else gradients[0]


@transparent
def _register_hook(original: Callable[..., Any], tensor: Tensor, hook: Callable[..., Any]) -> Any:
    return original(tensor, _placed(hook))


def adopt_hooks(tensor: Tensor) -> None:
    """Covers the hooks that a tensor got before any model moved."""
    hooks = tensor._backward_hooks or {}
    for key, hook in hooks.items():
        if not hasattr(hook, "_is_placed"):
            hooks[key] = _placed(hook)


def _placed(hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    @transparent
    def placed_hook(gradient: Any) -> Any:
        return _beside(gradient, hook(gradient))

    vars(placed_hook)["_is_placed"] = True
    return placed_hook


@transparent
def _prepare_old_module_hooks(original: Callable[..., Any], module: nn.Module) -> Any:
    """The hooks of `register_backward_hook` go straight onto a node."""
    full, old = original(module)
    return full, [functools.partial(_run_module_hook, hook) for hook in old]


@transparent
def _prepare_module_hooks(
    original: Callable[..., None], self: BackwardHook, *args: Any, **kwargs: Any
) -> None:
    original(self, *args, **kwargs)
    self.user_hooks = [functools.partial(_run_module_hook, hook) for hook in self.user_hooks]
    self.user_pre_hooks = [
        functools.partial(_run_module_hook, hook) for hook in self.user_pre_hooks
    ]


@transparent
def _run_module_hook(
    hook: Callable[..., Any], module: object, replaced: Sequence[object], *args: Any
) -> Any:
    result = hook(module, replaced, *args)
    if not isinstance(result, tuple | list) or len(result) != len(replaced):
        return result
    return tuple(map(_beside, replaced, result))


@transparent
def _set_attribute(tensor: Tensor, name: str, value: Any) -> None:
    """Lets `tensor.grad` be any tensor of either side, and not a copy that would miss writes."""
    set_plainly = super(Tensor, tensor).__setattr__
    if name in ("grad", "_grad") and isinstance(value, Tensor) and is_across(value, tensor.device):
        # This raises PyTorch's errors for a wrong shape or dtype.
        set_plainly(
            name, torch.empty((), dtype=value.dtype, device=tensor.device).expand(value.shape)
        )
        torch.ops.markstep._set_gradient(tensor, value)
    else:
        set_plainly(name, value)
