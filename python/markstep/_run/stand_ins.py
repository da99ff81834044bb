"""Runs one call of a model on the other side from its parameters.

For that call, each parameter's attribute gives a stand-in that shares writes with it.
`parameters()` still gives the real ones.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from markstep._run.sides import is_on_device
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.native import engine


def install() -> None:
    wrap(nn.TransformerEncoder, "_call_impl", _encode)


@contextmanager
def lent_to_device(module: nn.Module) -> Iterator[None]:
    """For parameters that must stay on the host, as those that a reducer or a view holds."""
    # By the parameter's id: the parameter, its stand-in, and the stand-in's first storage.
    made: dict[int, tuple[Tensor, Tensor, int]] = {}

    def stand_in_for(parameter: Tensor) -> Tensor:
        if parameter.is_cpu and id(parameter) not in made:
            stand_in = _OnDevice.apply(parameter)  # type: ignore[no-untyped-call, unused-ignore]
            made[id(parameter)] = parameter, stand_in, _storage_id(stand_in)
        return made[id(parameter)][1] if parameter.is_cpu else parameter

    try:
        with _substituted(module, stand_in_for):
            yield
    finally:
        for parameter, stand_in, storage_id in made.values():
            if _storage_id(stand_in) != storage_id:  # The model has assigned to its `data`.
                parameter.data = stand_in.detach().to("cpu")


def parameter_behind(tensor: Tensor) -> Tensor | None:
    """Returns the parameter that the tensor is, or stands in for."""
    node: Any = tensor.grad_fn
    if getattr(node, "_forward_cls", None) is _OnDevice:
        tensor = node.next_functions[0][0].variable
    return tensor if isinstance(tensor, nn.Parameter) else None


def _storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _OnDevice(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parameter: Tensor) -> Any:
        context.set_materialize_grads(False)
        return torch.ops.markstep._share_with_device(parameter.detach(), engine.default_device())

    @staticmethod
    def backward(_context: Any, gradient: Tensor | None) -> Tensor | None:
        # These nodes are the model's oldest, so they run last. One program gives all gradients.
        engine.submit(engine.default_device())
        return None if gradient is None else gradient.to("cpu")


@transparent
def _encode(
    original: Callable[..., Any], encoder: nn.TransformerEncoder, /, *args: Any, **kwargs: Any
) -> Any:
    """Evaluates padded sequences on the host, whose nested tensors leave zeros in the padding."""
    padding = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
    if padding is None or encoder.layers[0].training or torch.compiler.is_compiling():
        return original(encoder, *args, **kwargs)
    source = args[0] if args else kwargs.get("src")
    is_trained = any(getattr(x, "requires_grad", False) for x in (source, *encoder.parameters()))
    if (is_trained and torch.is_grad_enabled()) or not getattr(encoder, "use_nested_tensor", False):
        return original(encoder, *args, **kwargs)
    args, kwargs = tree_map_only(Tensor, _on_host, (args, kwargs))
    with _substituted(encoder, _on_host):
        return original(encoder, *args, **kwargs)


def _on_host(tensor: Tensor) -> Tensor:
    return alias_on_host(tensor, fixes_size=False) if is_on_device(tensor) else tensor


@contextmanager
def _substituted(module: nn.Module, stand_in_for: Callable[[Tensor], Tensor]) -> Iterator[None]:
    places = []
    try:
        for layer in module.modules():
            for name, parameter in layer._parameters.items():
                if parameter is not None:
                    places.append((layer, name, vars(layer).get(name)))
                    # Python looks here before it asks the module for a parameter.
                    vars(layer)[name] = stand_in_for(parameter)
        yield
    finally:
        for layer, name, earlier in places:
            if earlier is not None:
                vars(layer)[name] = earlier
            elif name in layer._parameters:
                vars(layer).pop(name, None)
