"""Has `torch.manual_seed`, `torch.seed` and `torch.random.fork_rng` reach the devices' streams.

Scripts import those by name, often before `torch_xla`, so it would not do to replace them.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.utils.checkpoint

from _markstep_frameworks import sees_gpu
from markstep._distributed import replicas
from markstep._runtime import rng
from markstep._runtime.device_type import device_type
from markstep._runtime.devices import device_count
from markstep._runtime.native import engine
from markstep._torch.patching import wrap


def install() -> None:
    # Both ways of seeding look this helper up at each call.
    wrap(torch.random, "_seed_custom_device", _seed)
    _fork_devices_too()
    if _is_the_default_accelerator():
        defaults: Any = torch.utils.checkpoint.set_device_states.__kwdefaults__
        defaults["device_type"] = "xla"


def _is_the_default_accelerator() -> bool:
    """Whether device numbers that come with no device type can only mean ours.

    Code that was written for CUDA takes them from its tensors, to save and replay random states.
    """
    return device_type() == "CUDA" or not sees_gpu()


def seed_devices(seed: int) -> None:
    """Gives each of the caller's devices a stream of its own, which `seed` determines."""
    for index in _own_devices():
        rng.set_rng_state(rng.seed_for_device(seed, index), index)


def _own_devices() -> Sequence[int]:
    """Returns the devices that the caller may seed.

    A replica on a thread must not touch the generators that the other replicas draw from.
    """
    replica = replicas.current()
    return (
        (engine.default_device(),) if replica and not replica.is_process else range(device_count())
    )


def _seed(original: Callable[[int], None], seed: int) -> None:
    original(seed)
    seed_devices(seed)


def _fork_devices_too() -> None:
    """Replaces the generator function that `contextmanager` holds for `fork_rng`."""
    fork_rng: Any = torch.random.fork_rng
    holder = next(x for x in fork_rng.__closure__ if x.cell_contents is fork_rng.__wrapped__)
    original, signature = holder.cell_contents, inspect.signature(fork_rng)

    def fork_with_devices(*args: Any, **kwargs: Any) -> Iterator[None]:
        # Dynamo gives up inside the original, and then runs this again as plain Python.
        if torch.compiler.is_compiling():
            yield from original(*args, **kwargs)
            return
        given = signature.bind(*args, **kwargs).arguments
        # For `xla` the caller has chosen the devices, and for `meta` nothing is forked.
        is_wanted = given.get("enabled", True) and given.get("device_type") not in ("xla", "meta")
        if given.get("devices") and not given.get("device_type") and _is_the_default_accelerator():
            given["devices"] = []  # They are forked here.
        with ExitStack() as forks:
            for index in _own_devices() if is_wanted else ():
                forks.enter_context(rng.fork_rng(index))
            yield from original(**given)

    holder.cell_contents = fork_with_devices
