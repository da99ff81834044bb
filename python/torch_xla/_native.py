"""Loads the engine, which registers the `xla` device with PyTorch."""

import torch  # Also loads the shared libraries that the engine links to.

from markstep import _installation

_installation.require_sound(torch.__version__)

from markstep import _engine as engine  # noqa: E402

__all__ = ["engine"]
