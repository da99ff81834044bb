"""What the PJRT back end needs from Python: where plugins may be, and the disk cache's folder."""

import os
import sys

import torch

from markstep._runtime.device_type import device_type
from markstep._runtime.native import engine
from markstep._support import environment


def install() -> None:
    """Tells the engine where to look for plugins. Call it before `PJRT_DEVICE` gets a default."""
    engine.set_package_folders([os.fsencode(folder) for folder in sys.path if folder])
    # Unlike `is_available`, this leaves CUDA uninitialised, so the process can still fork.
    if device_type() is None and torch.cuda.device_count() > 0:
        engine.warn_of_idle_gpu()


def initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    """Keeps the programs that a PJRT plugin compiles from now on in a folder, for later processes.

    With `readonly`, the folder is read but not added to. Child processes inherit both settings.
    The native back end compiles in milliseconds, and keeps nothing.
    """
    if not os.fspath(path):
        raise ValueError("the cache's path is empty")
    folder = os.path.abspath(path)
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise NotADirectoryError(f"the cache's path must be a folder, but {folder} is a file")
    environment.DISK_CACHE.set(folder)
    environment.DISK_CACHE_READ_ONLY.set("1" if readonly else "0")
