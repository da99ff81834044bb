"""markstep: a lazy-tensor training runtime for PyTorch.

`install()` speeds up code that was written for the CPU. The first use of any other exported name
imports PyTorch and starts the `xla` device. Scripts that were written for PyTorch/XLA import
`torch_xla` instead.
"""

import importlib as _importlib
import typing as _typing

from markstep._run import install

if _typing.TYPE_CHECKING:
    from markstep._api import Throughput, compile, device, launch, manual_seed, save, sync

    __version__: str

__all__ = ["Throughput", "compile", "device", "install", "launch", "manual_seed", "save", "sync"]


def __getattr__(name: str) -> object:
    # Importing PyTorch takes seconds, which `markstep --help` should not wait for. Each process
    # under `markstep run` imports this module, and should not wait for the metadata either.
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("markstep")
    if name == "load_ipython_extension":  # For `%load_ext markstep`.
        return _importlib.import_module("markstep._run").load_ipython_extension
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    api = _importlib.import_module("markstep._api")
    globals().update({each: getattr(api, each) for each in api.__all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})
