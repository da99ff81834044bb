"""Trains copies of a model on several devices of one process, each on a thread."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from markstep._data import parallel_loader
from markstep._data.numbered_batches import Batches
from markstep._distributed import replica_threads
from markstep._runtime import devices, step
from markstep._runtime.closures import step_closures
from markstep._runtime.devices import DeviceLike
from markstep._runtime.native import engine


class Context:
    """Holds what one replica keeps between calls, such as its optimizer."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def getattr_or(self, name: str, defval: Any) -> Any:
        """Returns an attribute. A missing one is set to `defval`, or its result if callable."""
        if not hasattr(self, name):
            setattr(self, name, defval() if callable(defval) else defval)
        return getattr(self, name)


class DataParallel:
    """Holds a copy of `network` on each device (default: all), and runs a loop on each copy.

    `network` is a module, or a callable that makes one. With `device_ids` of `[]` or `['cpu']`
    the loop runs in plain PyTorch. `loader_kwargs` go to `ParallelLoader`.

    A loop `for n, (data, target) in loader` gets numbered batches, and any other gets bare ones.
    Unpacking a bare batch like a numbered one raises. `numbered` decides it for all loops.
    """

    def __init__(
        self,
        network: nn.Module | Callable[[], nn.Module],
        device_ids: Iterable[DeviceLike] | None = None,
        *,
        numbered: bool | None = None,
        **loader_kwargs: Any,
    ) -> None:
        named = list(devices.devices() if device_ids is None else device_ids)
        on_host = [str(device) for device in named] in ([], ["cpu"])
        self._indices = [] if on_host else [devices.index_of(device) for device in named]
        self.devices = [str(device) for device in named if on_host]
        self.devices += [f"xla:{index}" for index in self._indices]
        if len(set(self._indices)) < len(self._indices):
            raise ValueError(f"device_ids must be distinct, but got {self.devices}")
        self._numbered = numbered
        self._loader_kwargs = loader_kwargs
        self._contexts = [Context(torch.device(name)) for name in self.devices or ["cpu"]]
        module = network if isinstance(network, nn.Module) else network()
        self.models = [copy.deepcopy(module).to(context.device) for context in self._contexts]

    def __call__(
        self, loop_fn: Callable[..., Any], loader: Iterable[Any], batchdim: int = 0, **kwargs: Any
    ) -> list[Any]:
        """Runs `loop_fn(model, loader, device, context, **kwargs)` as a replica on each device.

        Returns the results in device order, or raises the first exception of any replica.
        """

        def run_loop(ordinal: int, source: Iterator[Any], sized: object) -> Any:
            batches, context = Batches(source, sized, self._numbered), self._contexts[ordinal]
            return loop_fn(self.models[ordinal], batches, context.device, context, **kwargs)

        if not self._indices:
            return [run_loop(0, _with_step_closures(loader), loader)]

        device_loader = parallel_loader.ParallelLoader(
            loader, self._indices, batchdim, **self._loader_kwargs
        )

        def run_replica(ordinal: int) -> Any:
            source = device_loader.per_device_loader(self._indices[ordinal])
            result = run_loop(ordinal, source, source)
            source.abandon()
            step.sync()  # A loop that breaks off leaves its last step and closures behind.
            return result

        try:
            return replica_threads.run(run_replica, self._indices, on_failure=device_loader.close)
        finally:
            device_loader.close()


def _with_step_closures(loader: Iterable[Any]) -> Iterator[Any]:
    """Yields the batches, and runs the step closures after each.

    Plain PyTorch has no step ends, but a loop's closures must still run.
    """
    for batch in loader:
        yield batch
        step_closures.run(engine.default_device())
