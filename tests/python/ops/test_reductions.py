"""The edge cases of reductions that op_db's samples lack."""

import pytest
import torch
from torch import inf, nan

import torch_xla.debug.metrics as met
from eager_check import Case, assert_same, check_against_eager, check_same_error

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
SPECIAL = torch.tensor(
    [
        [1, 5, 5, -2, -2],
        [3, nan, 7, nan, -1],
        [-inf, -inf, -inf, -inf, -inf],
        [inf, 2, inf, -inf, -inf],
        [0, 0, 0, 0, nan],
    ]
)


def check_lowered(function, x, tolerance=0.0):
    met.clear_counters()
    got = function(x.to("xla"))
    assert met.executed_fallback_ops() == []
    assert_same(got, function(x), tolerance)


def extremes(x):
    along = [(*x.max(dim), *x.min(dim), x.amax(dim), x.amin(dim)) for dim in (0, 1)]
    return along, x.max(), x.min(), *x.aminmax(dim=1), x.any(1), x.all(0), x.count_nonzero(1)


def indices(x):
    return x.argmax(1), x.argmin(0, keepdim=True), x.argmax(), x.argmin(), x[0].argmax(0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_nan_wins_and_the_first_of_a_tie_wins(dtype):
    check_lowered(lambda x: (extremes(x), indices(x), x.nansum(1)), SPECIAL.to(dtype))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_at_their_limits(dtype):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.tensor([[most, most, most - 1], [least, least, least], [least + 1, 0, most]])

    def totals(x):
        return x.sum(1), x.sum(0, dtype=dtype), x.prod(1), x.prod(dtype=dtype)

    check_lowered(lambda x: (extremes(x), indices(x), totals(x)), x.to(dtype))


def test_booleans():
    def totals(x):
        return x.sum(), x.sum(0, dtype=torch.bool), x.prod(1), x.any(()), x.all((0, 1), True)

    check_lowered(lambda x: (extremes(x), totals(x)), SPECIAL > 1)


def test_counting_goes_past_what_float32_holds():
    count = 2**24 + 1
    assert torch.ones(1, dtype=torch.bool, device="xla").expand(count).sum().item() == count


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_accumulate_in_float32(dtype):
    def totals(x):
        return x.sum(0), (x * 64).mean(0), x.var(0), x.norm(dim=0), x.sum(dtype=torch.float32)

    x = torch.rand(5000, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    check_lowered(totals, x, torch.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_deviation_outlasts_its_variance(scale):
    check_lowered(lambda x: x.std(1), torch.tensor([[1.0, 2, 4], [3, 3, -9]]) * scale, 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_norms_and_logsumexp_of_special_values(dtype):
    def norms(x):
        orders = (0, 1, 2, 3, -1, 0.5, inf, -inf)
        return [torch.linalg.vector_norm(x, order, 1) for order in orders], x.logsumexp(1)

    check_lowered(norms, SPECIAL.to(dtype), 1e-6)


def test_a_variance_with_no_degrees_of_freedom_warns():
    with pytest.warns(UserWarning, match=r"var\(\): degrees of freedom is <= 0"):
        result = torch.tensor([[1.0, 1], [1, 2]], device="xla").var(1, correction=2)
    assert_same(result, torch.tensor([nan, inf]))


CASES = [
    Case("extremes", lambda x: (x.amax((0, 2)), *x.min(1), x.max()), [(3, 4, 5)]),
    Case("products", lambda x: (x.prod(1), x[0, 0].prod()), [(3, 4, 5)], native=False),
    Case("variances", lambda x: (*torch.var_mean(x, 1), *torch.std_mean(x, (0, 2))), [(3, 4, 5)]),
    Case("logsumexp", lambda x: x.logsumexp((0, 2), True), [(3, 4, 5)], values=(-200, 200)),
    Case("doubles", lambda x: (x.double().sum(1), x.double().var((0, 2))), [(3, 4, 5)]),
    Case("no-axes", lambda x: (x.sum(0), x.amax(-1), x.double().mean(0), *x.max(0)), [()]),
]


@pytest.mark.parametrize("layout", ["contiguous", "first-reversed", "gaps"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


MISTAKES = {
    "repeated-axis": lambda x: x.amax((0, -2)),
    "mean-of-integers": lambda x: x.long().mean(),
    "argmax-of-booleans": lambda x: x.bool().argmax(),
    "narrowing-norm": lambda x: torch.linalg.vector_norm(x, dtype=torch.float16),
    "maximum-of-nothing": lambda x: x[:0].max(0),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_eagers_error(name):
    check_same_error(lambda device: MISTAKES[name](torch.ones(2, 3, device=device)))
