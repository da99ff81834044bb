"""Tensors of every dtype that hold the values at which elementwise code tends to go wrong."""

import math

import torch

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *WIDE_UNSIGNED, *FLOATS, torch.complex32, *COMPLEX]


def edge_values(dtype):
    """16 values of a real dtype: zeros, halves, infinities, NaN and the ends of its range."""
    if dtype == torch.bool:
        return torch.tensor([False, True] * 8)
    if dtype.is_floating_point:
        special = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 0.5, -2.5, 1.5]
        return torch.tensor([*special, 0.1, -0.7, 3, 7.3, -20, 1000], dtype=dtype)
    info = torch.iinfo(dtype)
    small = torch.tensor([0, 1, -1, 2, -2, 3, -7, 7, 8, 31, 63, 64, 100]).to(dtype)
    return torch.cat([small, torch.tensor([info.min, info.max, info.max - 1], dtype=dtype)])


def all_pairs(values):
    """Two vectors that hold each pair of these values."""
    count = len(values)
    return values[:, None].expand(count, count).flatten(), values.repeat(count)


def bits_of(tensor):
    return tensor.cpu().contiguous().view(torch.uint8)
