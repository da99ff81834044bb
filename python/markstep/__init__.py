"""markstep: a lazy-tensor training runtime for PyTorch.

The first use of an exported name imports PyTorch and starts the `xla` device. Scripts that were
written for PyTorch/XLA import `torch_xla` instead.
"""

import importlib as _importlib
import typing as _typing
from importlib import metadata as _metadata

if _typing.TYPE_CHECKING:
    from markstep._api import Throughput, compile, device, launch, manual_seed, save, sync

__all__ = ["Throughput", "compile", "device", "launch", "manual_seed", "save", "sync"]
__version__ = _metadata.version("markstep")


def __getattr__(name: str) -> object:
    # Importing PyTorch takes seconds, which `markstep --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    api = _importlib.import_module("markstep._api")
    globals().update({each: getattr(api, each) for each in __all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
