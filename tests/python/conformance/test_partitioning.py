"""The ops that `random_kernels.py` does not draw, on many threads and made-up caches."""

import pytest
import torch
import torch.nn.functional as F
from random_kernels import kernels_on

import torch_xla
from markstep._runtime.native import engine

SMALL_CACHES = (1 << 10, 16 << 10, 64 << 10)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype)


def frequent_first(limit, count):
    return (limit * torch.rand(count) ** 4).long()


def bag_gradient(table, tokens, gradient):
    table = table.detach().requires_grad_()
    return torch.autograd.grad(F.embedding_bag(tokens, table, mode="sum"), table, gradient)[0]


def long_attention(query, key, value, gradient):
    leaves = [each.detach().requires_grad_() for each in (query, key, value)]
    result = F.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True)
    return result, *torch.autograd.grad(result, leaves, gradient)


CASES = {
    "fft of a permuted batch": (
        lambda x: torch.fft.irfft2(2 * torch.fft.rfft2(x.permute(0, 3, 1, 2))),
        lambda: [floats(131, 12, 10, 5)],
    ),
    "fft along the first axis": (
        lambda x: torch.fft.fft(x, dim=0),
        lambda: [floats(9, 3, 2050, dtype=torch.complex64)],
    ),
    "complex matmuls by one matrix": (
        lambda a, b: torch.bmm(a, b.expand(len(a), -1, -1)),
        lambda: [floats(259, 9, 11, dtype=torch.complex64), floats(11, 7, dtype=torch.complex64)],
    ),
    "many small parts": (lambda x: torch.stack(x.unbind()[::-1]), lambda: [floats(140, 900)]),
    "reinterpreted bytes": (lambda x: x.view(torch.int16) + 1, lambda: [floats(70001)]),
    "arange": (lambda x: torch.arange(len(x), device=x.device) - x, lambda: [floats(70001)]),
    "rows added at crowded indices": (
        lambda table, rows, values: table.index_add(0, rows, values),
        lambda: [floats(3000, 40), frequent_first(3000, 20000), floats(20000, 40)],
    ),
    "rows added to a tiny table": (
        lambda table, rows, values: table.index_add(0, rows, values),
        lambda: [floats(2, 700), torch.randint(2, (300,)), floats(300, 700)],
    ),
    "gradient of embedding bags": (
        bag_gradient,
        lambda: [floats(999, 21), frequent_first(999, 30000).view(-1, 10), floats(3000, 21)],
    ),
    "moments of many rows": (lambda x: torch.var_mean(x + 5, 0), lambda: [floats(9001, 301)]),
    "attention with few heads": (
        long_attention,
        lambda: [floats(2, heads, 333, 24) for heads in (4, 2, 2, 4)],
    ),
}


@pytest.mark.parametrize(("threads", "caches"), [(3, SMALL_CACHES), (64, None)])
@pytest.mark.parametrize("name", CASES)
def test_matches_eager_and_repeats_its_bits(name, threads, caches):
    function, make_operands = CASES[name]
    torch.manual_seed(0)
    operands = make_operands()
    on_device = [each.to(torch_xla.device()) for each in operands]
    runs = []
    for _ in range(2):
        with kernels_on(threads, caches):
            runs.append(function(*on_device))
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    torch.testing.assert_close(
        runs[0], function(*operands), rtol=1e-4, atol=1e-4, check_device=False
    )


@pytest.mark.parametrize("sizes", [(0, 0, 0), (-1, 1 << 20, 1 << 20), (1 << 15, 1 << 62, 1 << 20)])
def test_absurd_caches_are_refused(sizes):
    with pytest.raises(RuntimeError, match="a cache has from"):
        engine.assume_caches(sizes)
