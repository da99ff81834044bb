"""Makes an optimizer's state follow its parameters to and from the device.

State moves only when its parameter has moved, because an optimizer may keep it on the host on
purpose. So we record where the parameters are whenever state may be made: when the optimizer is
built, loaded or stepped.
"""

import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from markstep._runtime.native import engine
from markstep._runtime.nested import is_device_tensor
from markstep._runtime.optimizers import is_builtin, parameters_of
from markstep._torch.patching import wrap

_HOST = torch.device("cpu")
# PyTorch's optimizers read these scalars in Python, and so keep them on the host.
_COUNTS = ("step", "mu_product")
_device_of = operator.attrgetter("device")


class _Placement(NamedTuple):
    ids: list[int]  # A parameter may refer to its optimizer, and would then keep it alive.
    devices: list[torch.device]
    xla_indices: tuple[int, ...]


_NOWHERE = _Placement([], [], ())
# The parameters of an optimizer that has no entry were on the host.
_last_seen: weakref.WeakKeyDictionary[Optimizer, _Placement] = weakref.WeakKeyDictionary()


def install() -> None:
    wrap(Optimizer, "add_param_group", _add_group)
    wrap(Optimizer, "__setstate__", _set_state)  # `load_state_dict` calls it too.


def _placement(weights: list[Tensor], earlier: _Placement = _NOWHERE) -> _Placement:
    """Returns where the weights are now, after the parameters that `earlier` describes."""
    devices = [*earlier.devices, *map(_device_of, weights)]
    indices = {each.index or 0 for each in devices if each.type == "xla"}
    return _Placement([*earlier.ids, *map(id, weights)], devices, tuple(indices))


def _add_group(
    original: Callable[..., None], optimizer: Optimizer, *args: Any, **kwargs: Any
) -> None:
    original(optimizer, *args, **kwargs)
    if engine.has_started():
        added = [weight for group in optimizer.param_groups[-1:] for weight in group["params"]]
        _last_seen[optimizer] = _placement(added, _last_seen.get(optimizer, _NOWHERE))


def _set_state(original: Callable[..., None], optimizer: Optimizer, state: Any) -> None:
    original(optimizer, state)
    if engine.has_started() and "param_groups" in vars(optimizer):
        _last_seen[optimizer] = _placement(parameters_of(optimizer))
        if is_builtin(optimizer):
            _return_counts_to_host(optimizer)


def _return_counts_to_host(optimizer: Optimizer) -> None:
    """Moves the step counts back to the host after a load.

    A `map_location` moves them to the device, where reading each would split every step.
    """
    for group in optimizer.param_groups:
        for weight in () if _counts_on_device(group) else group["params"]:
            state = optimizer.state.get(weight, {})
            for name in _COUNTS:
                if is_device_tensor(state.get(name)):
                    state[name] = state[name].cpu()


def _counts_on_device(group: dict[str, Any]) -> bool:
    return any(group.get(option) for option in ("fused", "capturable", "differentiable"))


def follow_parameters(optimizer: Optimizer) -> tuple[int, ...]:
    """Moves the state of the parameters that have moved. Returns their `xla` devices' indices."""
    weights, seen = parameters_of(optimizer), _last_seen.get(optimizer)
    ids, devices = list(map(id, weights)), list(map(_device_of, weights))
    if seen is None or devices != seen.devices or ids != seen.ids:
        if seen is None or devices != seen.devices:
            _follow(optimizer, dict(zip(seen.ids, seen.devices, strict=True)) if seen else {})
        seen = _last_seen[optimizer] = _placement(weights)
    return seen.xla_indices


def _follow(optimizer: Optimizer, old_devices: dict[int, torch.device]) -> None:
    for group in optimizer.param_groups:
        for weight in group["params"]:
            old, new = old_devices.get(id(weight), _HOST), weight.device
            state = optimizer.state.get(weight)
            if old == new or "xla" not in (old.type, new.type) or not isinstance(state, dict):
                continue
            for name, value in state.items():
                if _counts_on_device(group) or not _is_count_on_host(name, value):
                    state[name] = _moved(value, old, new)


def _is_count_on_host(name: object, value: object) -> bool:
    if not isinstance(value, Tensor) or not value.is_cpu or value.dim() > 0:
        return False
    return name in _COUNTS or not (value.is_floating_point() or value.is_complex())


def _moved(value: Any, old: torch.device, new: torch.device) -> Any:
    """Lists and dicts change in place, since the optimizer may hold them elsewhere too."""
    if isinstance(value, Tensor):
        return value.to(new) if value.device == old else value
    if type(value) is tuple:
        return tuple(_moved(item, old, new) for item in value)
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = _moved(value[key], old, new)
    return value
