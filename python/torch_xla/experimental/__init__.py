"""Eager mode, and callbacks on finished work."""

from markstep._runtime.eager_mode import eager_mode, eager_mode_context, is_eager_mode
from torch_xla.experimental import callback

__all__ = ["callback", "eager_mode", "eager_mode_context", "is_eager_mode"]
