"""Sorts, scans, pads, fills and ranges: what `op_db`'s samples leave out."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from dtype_samples import FLOATS, INTEGERS, edge_values

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import Case, check_against_eager, check_same_error

IMAGE = (2, 3, 4, 5)
EDGES = edge_values(torch.float32).repeat(2)
STEPS = torch.tensor([-1.0, 0, 0, 1, 3, 3, 3])


def sorted_both_ways(x):
    return x.sort(stable=True), x.sort(stable=True, descending=True)


def searched(steps, values):
    steps, values = steps.contiguous(), values.contiguous()
    return torch.searchsorted(steps, values), torch.bucketize(values, steps, right=True)


def ranges(like, *arguments):
    dtypes = [torch.int8, torch.int64, torch.float32, torch.float64, torch.complex64]
    return [torch.arange(*arguments, dtype=dtype, device=like.device) for dtype in dtypes]


def filled(like):
    fills = [(torch.uint8, -1), (torch.int32, -2.7), (torch.bool, 0.5), (torch.complex64, 2j)]
    return [like.new_full((2,), value, dtype=dtype) for dtype, value in fills]


CASES = [
    *(
        Case(f"sort-{dtype}", sorted_both_ways, [edge_values(dtype).repeat(2)])
        for dtype in (torch.bool, torch.uint8, torch.int64, *FLOATS)
    ),
    Case("sort-channels", partial(torch.sort, dim=1), [IMAGE]),
    Case("topk-of-nan", lambda x: (x.topk(5).values, x.topk(5, largest=False).values), [EDGES]),
    Case("topk-channels", partial(torch.topk, k=2, dim=1), [IMAGE]),
    Case("search-for-nan", searched, [STEPS, EDGES]),
    Case("cumsum-channels", partial(torch.cumsum, dim=1), [IMAGE]),
    Case("cumsum-wraps", partial(torch.cumsum, dim=0, dtype=torch.int8), [edge_values(torch.int8)]),
    Case("cumsum-rounds-once", partial(torch.cumsum, dim=0), [torch.ones(600).bfloat16()]),
    Case("histc-skips-nan", partial(torch.histc, bins=4, min=-1, max=3), [EDGES]),
    Case("histc-of-own-range", partial(torch.histc, bins=7), [torch.arange(50.0).sqrt()]),
    Case("pad-and-cut", partial(F.pad, pad=(2, -1, -3, 1), value=4), [IMAGE]),
    Case("pad-cuts-all", partial(F.pad, pad=(-5, 2)), [IMAGE]),
    Case("reflect", partial(F.pad, pad=(4, -1, 1, 3), mode="reflect"), [IMAGE]),
    Case("replicate", partial(F.pad, pad=(7, 0, -1, 2), mode="replicate"), [IMAGE]),
    Case("flip", lambda x: (x.flip(1, 3), x[:, 1:].flip(-1)), [IMAGE]),
    Case("roll", lambda x: (x.roll((-7, 4), (3, 2)), x.roll(11)), [IMAGE]),
    Case("triangles", lambda x: (x.tril(-1), x.triu(2), x.triu(-(2**62))), [IMAGE]),
    Case(
        "cat-mixed",
        lambda x, y: torch.cat([x, y[:0, 0], y, x[:0]]),
        [(2, 3), torch.ones(1, 3).long()],
    ),
    Case("fill-converts", filled, [STEPS]),
    Case("fill-from-tensor", lambda x, y: x.clone().fill_(y[4]), [torch.ones(2).long(), STEPS]),
    Case("masked-fill-from-tensor", lambda x, y: x.masked_fill(x > 0, y), [IMAGE, torch.tensor(2)]),
    Case("range-of-integers", lambda x: ranges(x, 100, -90, -7), [STEPS]),
    Case("range-of-fractions", lambda x: ranges(x, 0.5, 9, 1.3), [STEPS]),
    Case(
        "range-past-doubles", lambda x: torch.arange(2**62, 2**62 + 9, 2, device=x.device), [STEPS]
    ),
    Case("eye", lambda x: torch.eye(3, 4, dtype=torch.bool, device=x.device), [STEPS]),
]


@pytest.mark.parametrize("layout", ["contiguous", "channels-last", "gaps"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_histc_counts_integers_as_cuda_does(device, dtype):
    values = torch.tensor([0, 2, 2, 3, 7, 100, 120], dtype=dtype)
    met.clear_counters()
    for bounds in [(0, 3), (2, 100), (0, 0)]:
        got = torch.histc(values.to(device), 4, *bounds)
        assert got.dtype == dtype
        assert got.tolist() == torch.histc(values.double(), 4, *bounds).tolist()
    assert met.executed_fallback_ops() == []


def test_histc_refuses_a_range_that_is_not_finite(device):
    torch.histc(EDGES.to(device))
    with pytest.raises(RuntimeError, match="not finite"):
        torch_xla.sync(wait=True)


REFUSED = {
    "fill-overflows": lambda x: x.to(torch.int8).fill_(-128.5),
    "range-runs-backwards": lambda x: torch.arange(3, 1, device=x.device),
    "range-has-no-step": lambda x: torch.arange(0, 1, 0, device=x.device),
    "flip-twice": lambda x: x.flip(0, -2),
    "reflect-too-far": lambda x: F.pad(x, (3, 0), mode="reflect"),
    "too-many": lambda x: x.topk(4),
    "cat-of-other-shapes": lambda x: torch.cat([x, x[:0, :2]]),
}


@pytest.mark.parametrize("action", REFUSED.values(), ids=REFUSED)
def test_raises_as_eager_does(action):
    check_same_error(lambda device: action(torch.ones(2, 3, device=device)))
