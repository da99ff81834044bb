"""Loaders that bring batches to the device and end the steps, usually imported as `pl`."""

from markstep._data.parallel_loader import MpDeviceLoader, ParallelLoader
from torch_xla._exports import set_public_module

__all__ = ["MpDeviceLoader", "ParallelLoader"]

set_public_module(__name__, MpDeviceLoader, ParallelLoader)
