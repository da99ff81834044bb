"""Gives each loop of `DataParallel` the kind of batch that it was written for.

Early releases of PyTorch/XLA yielded `(n, batch)`, and later ones yield bare batches. If a loop
runs directly over the loader, its target, such as `n, (data, target)`, shows which kind it wants. A
loop over a wrapper such as `tqdm` gets bare batches. Unpacking a bare batch as `n, (data, target)`
raises by itself, except at a batch size of 2. A batch of that size therefore gets a type that
raises.
"""

import functools
import sys
from collections.abc import Iterator, Sized
from typing import Any, cast

import torch
from torch.utils import _pytree

from markstep._data import loop_bytecode


class Batches:
    """An iterator of batches, numbered or bare. If `numbered` is None, each loop chooses."""

    def __init__(self, source: Iterator[Any], sized: object, numbered: bool | None) -> None:
        self._source = source
        self._sized = cast(Sized, sized)
        self._numbered = numbered
        self._count = 0

    def __len__(self) -> int:
        return len(self._sized)

    def __iter__(self) -> Iterator[Any]:
        if self._numbered is None and loop_bytecode.is_starting_loop(sys._getframe(1)):
            return _DirectLoop(self)
        return self

    def __next__(self) -> Any:
        number, batch = self.next_numbered()
        if self._numbered is None:
            return _guarded(batch)
        return (number, batch) if self._numbered else batch

    def next(self) -> Any:
        """Returns the next batch, as the built-in `next` does."""
        return self.__next__()

    def next_numbered(self) -> tuple[int, Any]:
        batch = next(self._source)
        self._count += 1
        return self._count - 1, batch


class _DirectLoop:
    """The iterator of one loop. A comprehension's target is known only once it asks for a batch."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        lengths = loop_bytecode.inner_lengths(sys._getframe(1))
        number, batch = self._batches.next_numbered()
        if lengths is None:
            return _guarded(batch)
        match batch:
            case [_, list() | tuple() as inner] if len(inner) in lengths:
                return batch
        return number, batch


def _guarded(batch: Any) -> Any:
    """Returns the batch, in a type that refuses `n, (data, target) = batch` if that would work."""
    match batch:
        case [_, list() | tuple()]:
            return batch
        case list([_, second]) | tuple([_, second]) if _is_pair(second):
            plain: Any = type(batch)
            if hasattr(plain, "_make"):
                return _guarded_type(plain)._make(batch)
            if plain in (list, tuple):
                return _guarded_type(plain)(batch)
    return batch


def _is_pair(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return shape[:1] == (2,) if shape is not None else isinstance(value, Sized) and len(value) == 2


@functools.cache
def _guarded_type(plain: Any) -> Any:
    def iterate(self: Any) -> Any:
        if not torch.compiler.is_compiling() and loop_bytecode.inner_lengths(sys._getframe(1)):
            raise ValueError(
                "a bare batch is being unpacked like a numbered one, as `n, (data, target)`. "
                "Loop over the loader itself or over enumerate(loader), or give DataParallel "
                "numbered=True. If the second part is meant to be split, give it numbered=False."
            )
        return plain.__iter__(self)

    def reduce(self: Any) -> Any:
        items = list(plain.__iter__(self))
        return getattr(plain, "_make", plain), (items,)

    kind = type(plain.__name__, (plain,), {"__iter__": iterate, "__reduce__": reduce})
    if plain in (list, tuple):  # PyTorch would take a subclass for a leaf, and skip its tensors.
        _pytree.register_pytree_node(kind, lambda x: (list(x), None), lambda x, _: plain(x))
    return kind
