"""Runs an extension's op on the host if it has one native kernel for all devices.

Such a kernel would be handed the device's tensors as they are. It then refuses them, as
torchvision's image encoders do, or reads through their pointers.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from markstep._run.sides import is_on_device
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.host_memory import alias_on_host

_KEYS_FOR_ALL_DEVICES = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
_OWN_KEYS = ("AutogradXLA", "XLA")
_KNOWN_NAMESPACES = ("aten::", "prims::", "markstep::")
# The dispatcher records where each kernel was registered.
_NATIVE_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|h|hpp):\d+|by RegisterOperators")
_PYTORCH_SOURCE = re.compile(r"/(aten/src|torch/csrc|native_aot)/")

_seen: set[tuple[str, str]] = set()


def install() -> None:
    _adopt_new_ops()
    wrap(torch._ops, "_get_packet", _find_op)  # An op's first use from Python calls it.


@transparent
def _find_op(original: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    if not name.startswith(_KNOWN_NAMESPACES):
        _adopt_new_ops()
    return original(name, *args, **kwargs)


def _adopt_new_ops() -> None:
    for key in _KEYS_FOR_ALL_DEVICES:
        for name in torch._C._dispatch_get_registrations_for_dispatch_key(key):
            if not name.startswith(_KNOWN_NAMESPACES) and (key, name) not in _seen:
                _seen.add((key, name))
                if _needs_the_host(name, key):
                    library = _library(name.partition("::")[0])
                    for own_key in _OWN_KEYS:
                        library.impl(name, functools.partial(_run_on_host, name), own_key)


@functools.cache
def _library(namespace: str) -> Any:
    return torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call, unused-ignore]


def _needs_the_host(name: str, key: str) -> bool:
    if any(torch._C._dispatch_has_kernel_for_dispatch_key(name, each) for each in _OWN_KEYS):
        return False
    return any(
        line.startswith(key) and _NATIVE_SOURCE.search(line) and not _PYTORCH_SOURCE.search(line)
        for line in torch._C._dispatch_dump(name).splitlines()
    )


@transparent
def _run_on_host(name: str, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Tensor, _on_host, (args, kwargs))
    return torch._library.utils.lookup_op(name)(*args, **kwargs)


def _on_host(tensor: Tensor) -> Tensor:
    if not is_on_device(tensor):
        return tensor
    if tensor.requires_grad and torch.is_grad_enabled():
        return tensor.to("cpu")
    # A schema that was inferred from C++ does not say which operands the kernel writes.
    return alias_on_host(tensor, fixes_size=False)
