"""Finds the tensors that a call could read: in its arguments, its object and its variables."""

import gc
import os
import site
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

import torch

from markstep._support import packages

# The search gives up after this many objects. A large model and its optimizer have far fewer.
_MOST_OBJECTS = 30_000
# Skipping a number or a string is cheap, so this many of them count as one object.
_ATOMS_PER_OBJECT = 32

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(packages.MARKSTEP),
        str(packages.TORCH_XLA),
    )
)


def tensors_of(call: object) -> list[torch.Tensor] | None:
    """Returns None if `call` leads to too many objects to search."""
    tensors, seen, unvisited = [], {id(call): call}, [call]
    budget = _MOST_OBJECTS
    while unvisited:
        value = unvisited.pop()
        if issubclass(type(value), torch.Tensor):
            tensors.append(value)
        referents = _referents(value)
        containers = list(filter(gc.is_tracked, referents))
        budget -= 1 + len(referents) // _ATOMS_PER_OBJECT
        if len(containers) > budget:
            return None
        for each in containers:
            if id(each) not in seen:
                seen[id(each)] = each
                unvisited.append(each)
    return tensors  # type: ignore[return-value]


def _referents(value: object) -> list[object]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return [vars(value), value.grad if value.is_leaf else None]  # type: ignore[attr-defined]
    if kind is FunctionType:
        return _variables(value)  # type: ignore[arg-type]
    if issubclass(kind, type):  # The program's own methods may name its global variables.
        own = [each for each in vars(value).values() if _is_own_function(each)]
        return [*vars(value).values(), *value.__bases__] if own else []  # type: ignore[attr-defined]
    return [] if issubclass(kind, ModuleType | FrameType) else gc.get_referents(value)


def _is_own_function(value: object) -> bool:
    """Whether it is the program's, and not a library's, whose globals hold no model."""
    if type(value) is not FunctionType:
        return False
    return not value.__code__.co_filename.startswith((*_LIBRARY_FOLDERS, "<frozen"))


def _variables(function: FunctionType) -> list[object]:
    found: list[object] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if not _is_own_function(function):
        return found
    names = set(_names(function.__code__))
    scopes, entered = [function.__globals__], set()
    for scope in scopes:  # It grows, for names such as `state.model` of a module `state`.
        for value in (scope[name] for name in names if name in scope):
            found.append(value)
            if type(value) is ModuleType and id(value) not in entered and _is_own_module(value):
                entered.add(id(value))
                scopes.append(vars(value))
    return found


def _is_own_module(module: ModuleType) -> bool:
    path = vars(module).get("__file__")
    return isinstance(path, str) and not path.startswith(_LIBRARY_FOLDERS)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
