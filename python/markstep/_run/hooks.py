"""Tells the placement what the script does with its models. It loads right after PyTorch."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import dataloader

import _markstep_frameworks
from markstep._run.imports import when_imported
from markstep._run.placement import Placement
from markstep._run.work import size_in
from markstep._run.wrapping import transparent, wrap
from markstep._support import environment
from markstep._torch.tracebacks import hide_wrappers

_QUANTIZERS = ("quantize_dynamic", "quantize", "quantize_qat", "prepare", "prepare_qat", "convert")
# What these functions make is for the CPU, and may keep a model's own tensors. By their modules.
_NEED_THE_HOST = {
    "torch.jit": ("trace_module",),
    "torch.jit._trace": ("_trace_impl", "trace_module"),  # `torch.jit.trace` calls the first.
    "torch.jit._recursive": ("create_script_module",),  # `torch.jit.script` calls it.
    "torch.export": ("export", "save"),
    "torch.onnx": ("export",),
    "torch.ao.quantization": _QUANTIZERS,
    "torch.quantization": _QUANTIZERS,
    "torch.ao.quantization.quantize_fx": ("prepare_fx", "prepare_qat_fx", "convert_fx"),
    "torchao.quantization": ("quantize_",),
}
# A script with a parameter of this many elements will probably need the engine.
_LARGE_PARAMETER = 1024

placement = Placement()


def install() -> None:
    when_imported("torch_xla", _note_torch_xla)
    if placement.has_stepped_aside:
        return
    _watch_module_calls()
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    wrap(dataloader._BaseDataLoaderIter, "__next__", functools.partial(_pass_through, False))
    wrap(Optimizer, "add_param_group", _add_group)
    register_optimizer_step_post_hook(_after_update)
    nn.modules.module.register_module_parameter_registration_hook(_after_new_parameter)
    for module_name in _NEED_THE_HOST:
        when_imported(module_name, functools.partial(_keep_on_host, module_name))
    # Its reducer must get parameters that will not move.
    wrap(nn.parallel.DistributedDataParallel, "__init__", _run_on_host)
    wrap(sys, "excepthook", _show_exception)
    os.register_at_fork(after_in_child=lambda: placement.after_fork(get_ident()))


def _show_exception(original: Callable[..., Any], kind: type, error: Any, traceback: Any) -> None:
    is_own = isinstance(error, BaseException) and error.__traceback__ is traceback
    if is_own and not placement.has_stepped_aside:
        hide_wrappers(error)
        traceback = error.__traceback__
    original(kind, error, traceback)


def _note_torch_xla() -> None:
    if not _markstep_frameworks.is_plain_script():
        placement.step_aside(None)


def _watch_module_calls() -> None:
    # A global forward hook would put every module on PyTorch's slow path, which costs far more.
    original, is_compiling = nn.Module.__call__, torch.compiler.is_compiling
    busy_threads, meters = placement.busy_threads, placement.meters

    @functools.wraps(original)
    @transparent
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(module, *args, **kwargs)
        try:
            thread = get_ident()
            if thread in busy_threads or placement.has_stepped_aside:
                output = original(module, *args, **kwargs)
                if meters and thread in meters:
                    meters[thread].add_layer(module, size_in(output))
                return output
            try:
                busy_threads[thread] = True
                return placement.call(original, thread, module, args, kwargs)
            finally:
                busy_threads.pop(thread, None)
        except BaseException as error:
            hide_wrappers(error)
            raise

    nn.Module.__call__ = call  # type: ignore[method-assign, assignment, unused-ignore]


@transparent
def _pass_through(
    uses_models: bool, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Runs a function whose calls of modules are not the script's own, and so move nothing."""
    if torch.compiler.is_compiling() or (thread := get_ident()) in placement.busy_threads:
        return original(*args, **kwargs)
    try:
        placement.busy_threads[thread] = uses_models
        return original(*args, **kwargs)
    finally:
        placement.busy_threads.pop(thread, None)


@transparent
def _run_backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_nested = get_ident() in placement.busy_threads
    result = _pass_through(True, original, *args, **kwargs)
    _roots, _gradients, _keeps_graph, creates_graph = args[:4]
    # A gradient penalty differentiates this pass again, so its step is far from over.
    if not is_nested and not creates_graph:
        placement.after_backward()
    return result


@transparent
def _add_group(
    original: Callable[..., Any], optimizer: Optimizer, /, *args: Any, **kwargs: Any
) -> Any:
    if not torch.compiler.is_compiling():
        placement.note_optimizer(optimizer)
    return original(optimizer, *args, **kwargs)


@transparent
def _after_update(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    if not torch.compiler.is_compiling():
        placement.after_update(optimizer)


def _after_new_parameter(_module: nn.Module, _name: str, parameter: Any) -> None:
    """Loads the engine while the script builds its model, and not in its first step."""
    if torch.compiler.is_compiling() or placement.has_stepped_aside:
        return
    is_large = type(parameter) is nn.Parameter and parameter.numel() >= _LARGE_PARAMETER
    # A float64 model stays on the host, but a profile counts the host's steps too.
    if (is_large and parameter.dtype != torch.float64) or environment.PROFILE_FOLDER.get():
        _load_engine()


@functools.cache
def _load_engine() -> None:
    with contextlib.suppress(ImportError):  # The first move tries again, and reports it.
        importlib.import_module("markstep._run.session")


def _keep_on_host(module_name: str) -> None:
    module = sys.modules[module_name]
    for name in _NEED_THE_HOST[module_name]:
        if callable(getattr(module, name, None)):
            wrap(module, name, _run_on_host)


@transparent
def _run_on_host(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not any(placement.busy_threads.values()):
        placement.clear_device()
    return _pass_through(True, original, *args, **kwargs)
