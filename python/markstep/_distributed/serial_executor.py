"""Lets the replicas on one host run a function one at a time."""

import itertools
import multiprocessing
import os
from collections.abc import Callable
from typing import TypeVar

import filelock
import torch

from markstep._distributed import replicas

_Result = TypeVar("_Result")
# A spawned process makes a script's executors anew, in the same order.
_numbers = itertools.count()


class MpSerialExecutor:
    """Runs functions one at a time on each host, so that only one replica downloads data, say."""

    def __init__(self) -> None:
        self.__setstate__((next(_numbers),))

    def __getstate__(self) -> tuple[int]:
        return (self._number,)

    def __setstate__(self, state: tuple[int]) -> None:
        (self._number,) = state
        self._lock = multiprocessing.Lock()

    def run(self, fn: Callable[[], _Result]) -> _Result:
        replica = replicas.of_process()
        if replica is None or replica.folder is None:
            with self._lock:
                return fn()
        # Unlike the lock above, a file's lock is released when its holder is killed. We avoid
        # `FileLock`, whose audit hook would slow every later step.
        path = replica.folder / f"markstep-{os.getuid()}-turn-{self._number}"
        descriptor = os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o600)
        try:
            filelock.lock_descriptor(descriptor)
            return fn()
        finally:
            filelock.unlock_descriptor(descriptor)  # A forked worker may share the descriptor.
            os.close(descriptor)


class MpModelWrapper:
    """Holds a model on the host, which replicas move to their devices one at a time."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._turns = MpSerialExecutor()

    def to(self, device: torch.device | str) -> torch.nn.Module:
        return self._turns.run(lambda: self._model.to(device))
