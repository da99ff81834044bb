"""Shares a tensor's memory with other libraries. PyTorch imports this module too."""

from markstep._runtime.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
