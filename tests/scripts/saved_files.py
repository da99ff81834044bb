"""Describes the files that a script left, in a process that cannot import markstep.

A description has what must not depend on rounding or random numbers: the names, the nesting, and
each tensor's type, device, dtype, shape and strides.
"""

import functools
import json
import multiprocessing
import pickle
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def describe_folder(folder):
    """Maps each file, and each value inside a file, to a line of text."""
    lines = _reader().submit(_describe_files, Path(folder)).result()
    # Lightning has paths as keys, and each run has a folder of its own.
    return {name.replace(str(folder), "."): line for name, line in lines.items()}


@functools.cache
def _reader():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _forbid_markstep)


def _forbid_markstep():
    sys.modules.update(dict.fromkeys(["markstep", "torch_xla"]))


def _describe_files(folder):
    lines = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            lines.update(_describe(str(path.relative_to(folder)), _open(path)))
    return lines


def _require_cpu(storage, location):
    assert location == "cpu", f"a storage was saved from {location}"
    return storage


def _open(path):
    import numpy as np
    import safetensors.torch
    import torch
    from PIL import Image

    match path.suffix:
        case ".pt" | ".pth" | ".ckpt" | ".bin":
            return torch.load(path, map_location=_require_cpu, weights_only=False)
        case ".pkl" if path.read_bytes().startswith(b"PK"):  # Accelerate's name for the same.
            return torch.load(path, map_location=_require_cpu, weights_only=False)
        case ".pkl":
            return pickle.loads(path.read_bytes())
        case ".pt2":
            return torch.export.load(path).state_dict
        case ".safetensors":
            return safetensors.torch.load_file(path)
        case ".npy":
            return np.load(path)
        case ".npz":
            return dict(np.load(path))
        case ".png":
            with Image.open(path) as image:
                return np.asarray(image)
        case ".json":
            # How long a log is, and what it holds, may depend on the metric.
            return dict.fromkeys(json.loads(path.read_bytes()))
    return path.read_bytes()


def _describe(name, value):
    import numpy as np
    import torch

    line, parts = type(value).__name__, {}
    if isinstance(value, torch.Tensor):
        strides = value.layout if value.is_sparse else value.stride()
        line += f" {value.device} {value.dtype} {tuple(value.shape)} {strides}"
    elif isinstance(value, np.ndarray):
        line += f" {value.dtype} {value.shape}"
    elif isinstance(value, torch.nn.Module):
        parts = vars(value)
    elif isinstance(value, Mapping):
        parts = value
    elif isinstance(value, list | tuple) and not all(type(each) is int for each in value):
        parts = dict(enumerate(value))
    yield name, line
    for key, part in parts.items():
        yield from _describe(f"{name}[{key!r}]", part)
