"""Matmuls and convolutions, in the dtypes and over the axes that go beyond float32 images."""

import os
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_xla.debug.metrics as met
from eager_check import Case, assert_same, check_against_eager, check_same_error, samples

NAN = torch.full((3, 5), torch.nan)
VOLUME = (2, 4, 5, 6, 4)


def in_dtype(dtype, function):
    return lambda *given: function(*(each.to(dtype) for each in given))


def on_integers(dtype, function):
    return lambda *given: function(*((each.detach() * 40).to(dtype) for each in given))


def complex_bmm(a, b):
    return torch.view_as_real(torch.view_as_complex(a.contiguous()) @ (b * (1 + 2j)))


def grouped(*ends):
    offsets = torch.tensor(ends, dtype=torch.int32)
    return lambda a, b: torch._grouped_mm(a.contiguous(), b.contiguous(), offsets.to(a.device))


CASES = [
    Case("mv", torch.mv, [(5, 7), (7,)]),
    Case("addmv", partial(torch.addmv, beta=0.5, alpha=2), [(5,), (5, 7), (7,)]),
    Case("dot", torch.dot, [(70,), (70,)]),
    Case("addmm-f64", in_dtype(torch.float64, torch.addmm), [(5,), (3, 4), (4, 5)]),
    Case("bmm-complex", complex_bmm, [(2, 3, 4, 2), (2, 4, 5)]),
    Case("mm-wraps-around", on_integers(torch.int8, torch.mm), [(3, 9), (9, 5)]),
    Case(
        "addmm-truncates-factors",
        on_integers(torch.int32, partial(torch.addmm, beta=0.5, alpha=2.5)),
        [(5,), (3, 4), (4, 5)],
    ),
    Case("no-terms", lambda c, a, b: torch.addmm(c, a[:, :0], b[:0]), [(5,), (3, 4), (4, 5)]),
    Case("alpha-0-ignores-nan", partial(torch.addmm, alpha=0), [(3, 3), NAN, NAN.T]),
    *(
        Case(
            f"beta-0-ignores-nan-{dtype}",
            in_dtype(dtype, partial(torch.addmm, beta=0, alpha=2)),
            [NAN, torch.ones(3, 4), torch.ones(4, 5)],
        )
        for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.complex64)
    ),
    Case("grouped-rows", grouped(3, 3, 4, 12), [(12, 8), (4, 8, 4)]),
    Case("grouped-columns", grouped(9, 12), [(2, 4, 8), (8, 12)]),
    Case(
        "conv-3d", partial(F.conv3d, stride=(1, 2, 1), padding=1), [VOLUME, (3, 4, 3, 3, 2), (3,)]
    ),
    Case("conv-3d-groups", partial(F.conv3d, groups=2, dilation=2), [VOLUME, (6, 2, 2, 2, 2)]),
    Case(
        "conv-3d-transposed",
        partial(F.conv_transpose3d, stride=2, output_padding=(1, 0, 1)),
        [VOLUME, (4, 3, 2, 2, 2), (3,)],
    ),
    Case(
        "conv-output-padding-beyond-the-stride",
        partial(F.conv_transpose1d, dilation=3, padding=1, output_padding=2),
        [(2, 4, 5), (4, 3, 2), (3,)],
    ),
    Case("conv-1d-depthwise", partial(F.conv1d, groups=16, padding=1), [(2, 16, 9), (16, 1, 3)]),
    Case("conv-f64", in_dtype(torch.float64, F.conv2d), [(2, 3, 5, 4), (4, 3, 2, 2), (4,)]),
    Case("conv-i64", on_integers(torch.int64, F.conv_transpose2d), [(2, 3, 5, 4), (3, 2, 2, 2)]),
    Case("conv-no-samples", lambda x, w: F.conv1d(x[:0], w), [(2, 4, 5), (3, 4, 2)], native=False),
]


@pytest.mark.parametrize("layout", ["contiguous", "rest-reversed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("samples_in_batch", [1, 2])
def test_a_channels_last_volume_gives_eagers_strides(device, dtype, samples_in_batch):
    x = torch.randn(samples_in_batch, 5, 6, 4, 3, dtype=dtype).movedim(-1, 1)
    weight = torch.randn(2, 3, 2, 2, 2, dtype=dtype)
    assert_same(F.conv3d(x.to(device), weight.to(device)), F.conv3d(x, weight))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_bias_is_added_before_the_result_is_rounded(device, dtype):
    """The products sum to 2049, which neither dtype holds, and the bias takes 2048 away."""
    x = torch.tensor([2048, 1], dtype=dtype).expand(2, 3, 2).contiguous().to(device)
    weight = torch.ones(4, 2, dtype=dtype, device=device)
    bias = torch.full((4,), -2048, dtype=dtype, device=device)
    met.clear_counters()
    results = [F.linear(x[0], weight, bias), F.linear(x, weight, bias)]
    # StableHLO's convolution has no bias, and a GPU's libraries add it afterwards too.
    if os.environ.get("MARKSTEP_BACKEND") != "pjrt":
        results.append(F.conv1d(x.mT, weight[..., None], bias))
        results.append(F.conv_transpose1d(x.mT, weight.T[..., None], bias))
    assert met.executed_fallback_ops() == []
    for result in results:
        assert result.dtype == dtype
        assert result.cpu().unique().tolist() == [1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("axes", "side"), [(1, 9), (2, 7), (2, 2), (3, 5)])
def test_16_bit_convolutions_of_small_integers_are_exact(device, dtype, axes, side):
    shapes = [(2, 3, *[side] * axes), (4, 3, *[3] * axes), (4,), (2, 4, *[side] * axes)]
    given = [torch.randint(-1, 2, shape) for shape in shapes]

    def results(device, dtype):
        *leaves, gradient = (each.to(device, dtype).requires_grad_() for each in given)
        output = getattr(F, f"conv{axes}d")(*leaves, padding=1)
        return output, *torch.autograd.grad(output, leaves, gradient)

    met.clear_counters()
    got = results(device, dtype)
    assert met.executed_fallback_ops() == []
    assert_same(got, [each.to(dtype) for each in results("cpu", torch.float64)], tolerance=0)


def test_a_transposed_convolution_adds_its_bias_where_no_tap_reaches(device):
    """Eager's bfloat16 kernel does not, on a CPU with AMX."""
    given = [torch.ones(shape) for shape in [(2, 16, 4), (16, 3, 2), (3,)]]
    got = F.conv_transpose1d(*(each.to(device, torch.bfloat16) for each in given), stride=3)
    assert_same(got, F.conv_transpose1d(*given, stride=3).bfloat16(), tolerance=0)


def test_new_factors_and_group_sizes_compile_nothing(device):
    a, b = torch.randint(-2, 3, (8, 8)).bfloat16(), torch.randint(-2, 3, (2, 8, 8)).bfloat16()

    def step(device, count):
        ends = torch.tensor([count, 8], dtype=torch.int32).to(device)
        x, w = a.to(device), b.to(device)
        return torch.addmm(
            x, torch._grouped_mm(x, w, ends), x.sign(), beta=count, alpha=-(0.5**count)
        )

    for count in range(2, 6):
        if count == 3:
            compiles = samples("CompileTime")
        assert_same(step(device, count), step("cpu", count), tolerance=0.01)
    assert samples("CompileTime") == compiles


def test_a_grouped_matmul_is_safe_on_any_ends(device):
    ends = torch.tensor([-5, 4, 2, 2**31 - 1], dtype=torch.int32, device=device)
    weights = torch.arange(4.0).view(4, 1, 1).expand(4, 4, 4).contiguous().to(device)
    got = torch._grouped_mm(torch.ones(6, 4, device=device), weights, ends)
    assert got[:, 0].tolist() == [4, 4, 4, 4, 12, 12]


MISTAKES = {
    "bools": lambda ones: ones(2, 2).bool() @ ones(2, 2).bool(),
    "factor-overflows": lambda ones: torch.addmm(*[ones(2, 2).to(torch.int8)] * 3, beta=300),
    "addend-shape": lambda ones: torch.addmm(ones(3), ones(2, 2), ones(2, 2), beta=0),
    "dot-lengths": lambda ones: ones(2) @ ones(3),
    "dilated-int32": lambda ones: F.conv1d(ones(1, 1, 5).int(), ones(1, 1, 2).int(), dilation=2),
    "bias-dtype": lambda ones: F.conv1d(ones(1, 1, 5), ones(1, 1, 2), ones(1).double()),
    "output-padding": lambda ones: F.conv_transpose1d(ones(1, 1, 5), ones(1, 1, 2), None, 1, 0, 1),
    "unaligned-groups": lambda ones: torch._grouped_mm(ones(2, 3), ones(1, 3, 3), ones(1).int()),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_eagers_error_at_the_call(name):
    check_same_error(lambda device: MISTAKES[name](partial(torch.ones, device=device)))
