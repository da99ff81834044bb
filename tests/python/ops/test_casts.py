import pytest
import torch
from dtype_samples import DTYPES, bits_of, edge_values

import torch_xla
import torch_xla.debug.metrics as met

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:Casting complex")


def assert_equal(got, want):
    got = got.cpu()
    if want.dtype == torch.complex32:
        got, want = got.cfloat(), want.cfloat()
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def convertible_values(source, target):
    """Eager's loops disagree on floats that are far outside an integer dtype's range."""
    values = edge_values(source.to_real())
    if source.to_real().is_floating_point and not target.to_real().is_floating_point:
        values = values if target == torch.bool else values.nan_to_num(0, 9, 99).fmod(128)
    return torch.complex(values, values.flip(0)) if source.is_complex else values


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_is_lowered_and_gives_eagers_values(device, source):
    given = [convertible_values(source, target) for target in DTYPES]
    met.clear_counters()
    results = [x.to(device).to(target) for x, target in zip(given, DTYPES, strict=True)]
    torch_xla.sync()
    assert met.executed_fallback_ops() == []
    for x, got in zip(given, results, strict=True):
        assert_equal(got, x.to(got.dtype))


# Rows of 64 are whole vectors, and rows of 5 are joined end to end.
@pytest.mark.parametrize("width", [64, 5])
def test_float16_rounds_as_in_eager_even_if_it_is_widened_again(device, width):
    every = torch.arange(-(2**15), 2**15).short().view(torch.float16).float().view(torch.int32)
    low = torch.tensor([0, 1, 0xFFF, 0x1000, 0x1001], dtype=torch.int32)
    between_denormals = torch.arange(-2560, 2560) * 2.0**-26
    x = torch.cat([(every[:, None] + low).view(torch.float32).flatten(), between_denormals])
    narrow = (x.view(-1, width).to(device) * torch.ones(width).to(device)).half()
    wide = narrow.float()
    torch_xla.sync()
    assert_equal(narrow.flatten(), x.half())
    assert_equal(wide.flatten(), x.half().float())
    assert_equal(narrow.float().flatten(), x.half().float())


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_round_trip_from_float64_rounds(device, narrow):
    x = torch.tensor([0.1, -1e-6, 1 + 2**-9 + 2**-40, 70000, 1e300], dtype=torch.float64)
    assert_equal(x.to(device).to(narrow).double(), x.to(narrow).double())


@pytest.mark.parametrize(
    ("dtype", "between", "number"),
    [
        (torch.bfloat16, torch.float16, 1e10),
        (torch.float16, torch.bfloat16, 1.001),
        (torch.int16, torch.float16, 2049),
        (torch.int32, torch.float32, 2**24 + 1),
        (torch.int8, torch.bool, 5),
        (torch.complex64, torch.float64, 1 + 2j),
    ],
    ids=str,
)
def test_a_lossy_round_trip_is_not_simplified_away(device, dtype, between, number):
    x = torch.tensor([number], dtype=dtype)
    assert not torch.equal(x.to(between).to(dtype), x)
    assert_equal(x.to(device).to(between).to(dtype), x.to(between).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.complex32], ids=str)
def test_copies_keep_every_bit(device, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, 64)
    on_device = x.to(device)
    assert torch.equal(bits_of(on_device.t().contiguous()), bits_of(x.t()))
    assert torch.equal(bits_of(on_device[::2].clone()), bits_of(x[::2]))
