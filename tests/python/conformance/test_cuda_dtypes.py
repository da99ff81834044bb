"""Dtypes that only CUDA has kernels for, which libraries expect of any device but the CPU."""

import pytest
import torch
from samples import name_of, spread, tensors_in
from test_op_db import OPS, is_random
from torch.utils._pytree import tree_map

# A sparse op that runs on the host takes only the CPU's dtypes.
LEFT_OUT = {"sparse.sampled_addmm"}
# Their lowerings take the missing dtypes, but an empty tensor goes to the CPU's kernel.
REFUSED_WHEN_EMPTY = {"abs", "nn.functional.softsign", "nansum", "nanmean"}


def missing_dtypes(op):
    on_cpu = op.supported_dtypes("cpu")
    return sorted(op.supported_dtypes("cuda") - on_cpu, key=str) if on_cpu else []


def widened(value, dtype):
    """The argument on the host, in a dtype that holds `dtype` and that the CPU's kernel takes."""
    if value is dtype:
        return wider_than(dtype)
    if not torch.is_tensor(value):
        return value
    return value.cpu().to(wider_than(dtype)) if value.dtype == dtype else value.cpu()


def wider_than(dtype):
    return torch.complex128 if dtype.is_complex else torch.float64


def without_nans(tensor):
    return torch.where(tensor.isnan(), 0, tensor)


# The CPU refuses these for complex numbers of every width.
REFERENCES = {
    "nansum": lambda x, *axes, **options: without_nans(x).sum(*axes, **options),
    "nanmean": lambda x, *axes, **options: (
        without_nans(x).sum(*axes, **options) / (~x.isnan()).sum(*axes, **options)
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "op", [op for op in OPS if missing_dtypes(op) and name_of(op) not in LEFT_OUT], ids=name_of
)
def test_a_dtype_that_only_cuda_takes_gives_the_rounded_result(op, device):
    for dtype in missing_dtypes(op):
        torch.manual_seed(0)
        samples = op.sample_inputs(str(device), dtype)
        if op.name in REFUSED_WHEN_EMPTY:
            samples = (sample for sample in samples if sample.input.numel())
        samples = spread(samples, 2)
        assert samples
        for sample in samples:
            arguments = ((sample.input, *sample.args), sample.kwargs)
            positional, keywords = tree_map(lambda x, dtype=dtype: widened(x, dtype), arguments)
            want = tensors_in(REFERENCES.get(op.name, op)(*positional, **keywords))
            got = tensors_in(op(*arguments[0], **arguments[1]))
            assert [each.shape for each in got] == [each.shape for each in want]
            for ours, wide in zip(got, want, strict=True):
                if is_random(op, keywords):
                    continue
                rounded = wide.to(ours.dtype).to(wide.dtype)
                scale = float(rounded.abs().nan_to_num(posinf=0).max()) if wide.numel() else 0
                torch.testing.assert_close(
                    ours.cpu().to(wide.dtype), rounded, rtol=0.02, atol=scale / 100, equal_nan=True
                )


@pytest.mark.parametrize(
    ("function", "given", "gives"),
    [
        (torch.sin, torch.complex32, torch.complex32),
        (torch.angle, torch.complex32, torch.float16),
        (torch.fft.rfft, torch.float16, torch.complex32),
        (torch.fft.irfft, torch.complex32, torch.float16),
        (torch.fft.rfft, torch.bfloat16, torch.complex64),
        (lambda x: torch.polygamma(1, x), torch.float16, torch.float16),
        (lambda x: x.polygamma_(1), torch.float16, torch.float16),
        (torch.trace, torch.bool, torch.int64),
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_the_result_has_cudas_dtype(function, given, gives, device):
    assert function(torch.ones(4, 4).to(device, given)).dtype == gives


def test_gradients_flow_through_a_widened_op(device):
    x = torch.arange(8.0).to(device, torch.bfloat16).requires_grad_()
    torch.fft.irfft(torch.fft.rfft(x)).square().sum().backward()
    torch.testing.assert_close(x.grad.cpu(), 2 * x.detach().cpu(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("function", [lambda x: torch.gcd(x, x), torch.linalg.eig])
def test_an_op_that_cuda_refuses_too_gets_eagers_error(function, device):
    with pytest.raises(NotImplementedError, match="Half"):
        function(torch.ones(3, 3).to(device, torch.float16))
