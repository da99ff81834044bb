"""Which lines count as the user's, when an op is traced back to the line that asked for it."""

import contextlib
import copy
import logging
import os
import pickle
import threading

import torch

from markstep._runtime.native import engine
from markstep._support import packages

# These folders of ours hold models and training loops, whose lines a profile should name.
_MODEL_CODE = ("_bench", "_models", "_train")


def skip_libraries() -> None:
    """Tells the engine to skip the frames of PyTorch, of markstep and of a few standard modules.

    Other libraries are not skipped, since a line in a model library is worth seeing.
    """
    own = [each for each in packages.MARKSTEP.glob("_*/") if each.name not in _MODEL_CODE]
    folders = [*torch.__path__, *logging.__path__, *own, packages.TORCH_XLA]
    modules = [str(module.__file__) for module in (contextlib, copy, pickle, threading)]
    generated = ["<frozen ", "<eval_with_key>"]  # Python's own modules, and FX graphs.
    engine.set_library_paths([*(f"{folder}{os.sep}" for folder in folders), *modules, *generated])
