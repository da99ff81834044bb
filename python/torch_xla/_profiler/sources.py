"""Which lines count as the user's, when an op is traced back to the line that asked for it."""

import contextlib
import copy
import logging
import os
import pickle
import threading

import torch

from torch_xla._native import engine


def skip_libraries() -> None:
    """Only what stands between a model and its ops. A line of a model library is worth seeing."""
    own_package = os.path.dirname(os.path.dirname(__file__))
    folders = [*torch.__path__, own_package, *logging.__path__]
    modules = [str(module.__file__) for module in (contextlib, copy, pickle, threading)]
    generated = ["<frozen ", "<eval_with_key>"]  # Python's own modules, and FX graphs.
    engine.set_library_paths([*(folder + os.sep for folder in folders), *modules, *generated])
