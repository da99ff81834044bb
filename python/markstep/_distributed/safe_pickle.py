"""Turns the Python values that replicas send each other into bytes, and back.

A pickle can call any function that it names, and whoever reaches a replica's port can send one. So
only types that hold plain data are rebuilt, and those that this process sends itself.
`torch.serialization.add_safe_globals` allows more.
"""

import argparse
import collections
import contextlib
import datetime
import decimal
import fractions
import io
import pathlib
import pickle
import types
import uuid
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

_PLAIN_TYPES = (
    *(bool, bytearray, bytes, complex, dict, float, frozenset, int, list, range, set, slice, str),
    *(tuple, collections.Counter, collections.OrderedDict, collections.defaultdict),
    *(collections.deque, argparse.Namespace, types.SimpleNamespace, uuid.UUID, decimal.Decimal),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    *(fractions.Fraction, pathlib.PosixPath, pathlib.PurePosixPath),
)


def encode(value: Any) -> tuple[bytes, list[type]]:
    """Pickles `value`. Also returns its objects' classes, which `decode` may then accept."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(value)
    return stream.getvalue(), pickler.classes


def decode(payload: bytes, own_classes: Collection[type], sender: int) -> Any:
    named = [each for each in torch.serialization.get_safe_globals() if callable(each)]
    helpers = _from_torch_file, _from_numpy_file, _object_array
    allowed = [*_PLAIN_TYPES, *helpers, *own_classes, *named]
    return _Unpickler(payload, allowed, sender).load()


class _Pickler(pickle.Pickler):
    """Writes tensors and arrays in their libraries' file formats, which load without code."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.classes: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        stream = io.BytesIO()
        if isinstance(value, torch.Tensor | torch.dtype | torch.device | torch.Size):
            torch.save(value, stream)
            return _from_torch_file, (stream.getvalue(),)
        if type(value) is np.ndarray and value.dtype == object:
            return _object_array, (list(value.flat), value.shape)
        if type(value) is np.ndarray or isinstance(value, np.generic):
            np.save(stream, value, allow_pickle=False)
            return _from_numpy_file, (stream.getvalue(), isinstance(value, np.generic))
        if isinstance(value, type) and value not in self.classes:
            self.classes.append(value)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, allowed: Collection[Any], sender: int) -> None:
        super().__init__(io.BytesIO(payload))
        self._allowed = {(_module_name(x.__module__), x.__qualname__): x for x in allowed}
        self._sender = sender

    def find_class(self, module: str, name: str) -> Any:
        with contextlib.suppress(KeyError):
            return self._allowed[_module_name(module), name]
        raise pickle.UnpicklingError(
            f"rank {self._sender} sent an object that needs {module}.{name}, which could run any "
            "code here. Send plain data, or allow it on every replica with "
            f"torch.serialization.add_safe_globals([{name}])."
        )


def _module_name(name: str) -> str:
    return "__main__" if name == "__mp_main__" else name  # A spawned process has the second.


def _from_torch_file(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


def _from_numpy_file(data: bytes, is_scalar: bool) -> Any:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    return array[()] if is_scalar else array


def _object_array(items: list[Any], shape: tuple[int, ...]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)
