"""Random ops: their distributions, their ranges in each dtype, and their errors."""

import collections
import math

import pytest
import torch
import torch.distributions as distributions

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import check_same_error, samples

COUNT = 20_001
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
WHOLE = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint32]


@pytest.fixture(autouse=True)
def _seeded_and_lowered():
    torch_xla.manual_seed(5)
    met.clear_counters()


def drawn(tensor):
    assert met.executed_fallback_ops() == []
    return tensor.cpu()


def assert_follows(values, distribution, rounding=0.0):
    """Kolmogorov and Smirnov's test, at a level of one in a thousand."""
    shares = distribution.cdf(values.double().flatten().sort().values)
    expected = (torch.arange(len(shares)) + 0.5) / len(shares)
    assert (shares - expected).abs().max() < 1.95 / math.sqrt(len(shares)) + rounding


def assert_even(counts, kinds):
    """Pearson's test, with a limit of about five standard deviations."""
    assert len(counts) == kinds
    expected = sum(counts) / kinds
    statistic = sum((count - expected) ** 2 / expected for count in counts)
    assert statistic < kinds + 5 * math.sqrt(2 * kinds)


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-1, 3), distributions.Uniform(-1, 3)),
    "normal": (lambda x: x.normal_(1, 2), distributions.Normal(1, 2)),
    "normal-of-tensors": (lambda x: torch.normal(x + 1, x + 2), distributions.Normal(1, 2)),
    "log-normal": (lambda x: x.log_normal_(0.5, 0.25), distributions.LogNormal(0.5, 0.25)),
    "exponential": (lambda x: x.exponential_(3), distributions.Exponential(3)),
    "cauchy": (lambda x: x.cauchy_(1, 2), distributions.Cauchy(1, 2)),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_distribution(name, dtype, device):
    draw, distribution = CONTINUOUS[name]
    values = drawn(draw(torch.zeros(COUNT, dtype=dtype).to(device)))
    assert values.dtype == dtype
    assert_follows(values, distribution, rounding=2 * torch.finfo(dtype).eps)


def test_the_two_halves_of_normal_draws_are_independent(device):
    first, second = drawn(torch.randn(2, COUNT, device=device))
    assert_follows(first.square() + second.square(), distributions.Exponential(0.5))
    assert_follows(torch.atan2(first, second), distributions.Uniform(-math.pi, math.pi))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_draws_have_independent_parts(dtype, device):
    normal = drawn(torch.randn(COUNT, dtype=dtype, device=device))
    assert_follows(normal.abs().square(), distributions.Exponential(1))
    uniform = drawn(torch.rand(COUNT, dtype=dtype, device=device))
    assert_follows((uniform.real + uniform.imag) % 1, distributions.Uniform(0, 1))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_draws_stay_inside_their_range_after_rounding(dtype, device):
    def empty():
        return torch.empty(COUNT, dtype=dtype, device=device)

    step = torch.finfo(dtype).eps
    assert drawn(empty().uniform_()).max() < 1
    assert set(drawn(empty().uniform_(1, 1 + 2 * step)).tolist()) == {1, 1 + step}
    assert set(drawn(empty().uniform_(2, 2)).tolist()) == {2}
    assert drawn(empty().exponential_()).min() > 0


@pytest.mark.parametrize("dtype", [*WHOLE, *FLOATS], ids=str)
def test_whole_numbers_are_even_over_their_range(dtype, device):
    least, end = (0, 2) if dtype == torch.bool else (-3, 4) if dtype.is_signed else (250, 256)
    values = drawn(torch.randint(least, end, (COUNT,), dtype=dtype, device=device))
    counts = collections.Counter(values.tolist())
    assert sorted(counts) == list(range(least, end))
    assert_even(list(counts.values()), end - least)


@pytest.mark.parametrize(
    ("dtype", "arguments", "least", "most"),
    [
        (torch.int8, (), 0, 127),
        (torch.int8, (-128, None), -128, 127),
        (torch.bfloat16, (), 0, 256),
        (torch.int64, (), 0, 2**63),
        (torch.int64, (-(2**63), None), -(2**63), 2**63),
    ],
)
def test_without_an_end_whole_numbers_fill_the_dtype(dtype, arguments, least, most, device):
    values = drawn(torch.empty(COUNT, dtype=dtype, device=device).random_(*arguments)).double()
    slack = (most - least) // 1000
    assert least <= values.min() <= least + slack
    assert most - slack <= values.max() <= most


def test_every_permutation_is_as_likely(device):
    orders = [torch.randperm(3, dtype=torch.int16, device=device) for _ in range(240)]
    counts = collections.Counter(map(tuple, drawn(torch.stack(orders)).tolist()))
    assert_even(list(counts.values()), 6)
    assert drawn(torch.randperm(COUNT, device=device)).sort().values.equal(torch.arange(COUNT))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_flag_has_its_own_chance(dtype, device):
    chances = torch.tensor([0, 0.25, 1], dtype=dtype)
    flags = torch.empty(COUNT, 3, dtype=torch.bool, device=device).bernoulli_(chances.to(device))
    assert drawn(flags).double().mean(0).tolist() == [0, pytest.approx(0.25, abs=0.015), 1]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_class_is_drawn_in_proportion_to_its_weight(dtype, device):
    weights = torch.tensor([2, 0, 1, 1], dtype=dtype).to(device)
    assert weights.multinomial(1).shape == (1,)
    counts = drawn(weights.expand(COUNT, 4).multinomial(1)).flatten().bincount().tolist()
    assert counts[1] == 0
    assert_even([counts[0], counts[2] + counts[3]], 2)
    assert_even(counts[2:], 2)


@pytest.mark.parametrize("weights", [[1, -1], [1, math.nan], [1, math.inf], [0, 0]])
def test_bad_weights_of_classes_raise_as_in_eager(weights):
    check_same_error(
        lambda device: torch.tensor([[1.0, 1], weights]).to(device).multinomial(1).cpu()
    )


def test_dropouts_mask_and_gradient_agree(device):
    x = torch.ones(COUNT).to(device).requires_grad_()
    dropped, kept = torch.native_dropout(x, 0.75, True)
    dropped.sum().backward()
    assert drawn(kept).double().mean() == pytest.approx(0.25, abs=0.015)
    assert dropped.cpu().equal(kept.cpu() * 4.0)
    assert x.grad.cpu().equal(kept.cpu() * 4.0)


def test_changing_parameters_compile_nothing(device):
    for step in range(1, 5):
        if step == 3:
            met.clear_all()
        x = torch.empty(9, device=device)
        kept = x.normal_(step, step) + x.uniform_(0, step) + x.random_(step, 9 * step)
        torch_xla.sync()
    assert kept.isfinite().all()
    assert samples("CompileTime") == 1  # It is the check's.


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(2, 1),
        lambda x: x.half().uniform_(0, 1e6),
        lambda x: x.long().uniform_(),
        lambda x: x.normal_(0, -1),
        lambda x: x.exponential_(0),
        lambda x: x.bernoulli_(1.5),
        lambda x: x.random_(3, 3),
        lambda x: x.byte().random_(0, 257),
        lambda x: x[:1].expand(3).uniform_(),
        lambda x: torch.randperm(3000, dtype=torch.half, device=x.device),
    ],
)
def test_a_bad_argument_gets_eagers_error(draw):
    check_same_error(lambda device: draw(torch.zeros(3).to(device)))


@pytest.mark.parametrize(
    ("draw", "message"),
    [(torch.bernoulli, "p_in >= 0"), (lambda x: torch.normal(0.0, x), "std >= 0")],
)
@pytest.mark.parametrize("bad", [-0.5, math.nan])
def test_a_bad_value_raises_when_it_is_computed(draw, message, bad, device):
    with pytest.raises(RuntimeError, match=message):
        draw(torch.tensor([0.5, bad]).to(device)).cpu()
