"""A global setting counts as it was when the op was called."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import torch_xla
from eager_check import samples
from torch_xla import backends


@contextlib.contextmanager
def changed(setter, new, old):
    setter(new)
    try:
        yield
    finally:
        setter(old)


def set_mkldnn(enabled):
    # Importing PyTorch's test helpers, as the conformance tests do, forbids setting it directly.
    with torch.backends.__allow_nonbracketed_mutation():
        torch.backends.mkldnn.enabled = enabled


def set_mkldnn_precision(precision):
    torch.backends.mkldnn.matmul.fp32_precision = precision


@pytest.mark.parametrize("submits", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_default_dtype(device, dtype, submits):
    numbers = torch.arange(4).to(device)
    result = torch.special.i0e(numbers)  # It runs on PyTorch's kernel, which reads the default.
    if submits:
        torch_xla.sync()
    with changed(torch.set_default_dtype, dtype, torch.float32):
        found = result.cpu()
    assert torch.equal(found, torch.special.i0e(torch.arange(4)))


def test_deterministic_algorithms(device):
    x, places = torch.zeros(3).to(device), torch.tensor([0, 2]).to(device)
    for _ in range(2):
        x.put_(places, torch.ones(2).to(device))  # It has no deterministic kernel.
    with changed(torch.use_deterministic_algorithms, True, False):
        assert x.tolist() == [1, 0, 1]


def test_mkldnn(device):
    x, weight = torch.randn(2, 8, 9, 9, 9), torch.randn(8, 8, 3, 3, 3)
    results = [F.conv3d(x.to(device), weight.to(device)) for _ in range(3)]
    expected = results[1].cpu()
    results.append(F.conv3d(x.to(device), weight.to(device)))
    with changed(set_mkldnn, False, True):
        assert torch.equal(results[-1].cpu(), expected)


def test_flushing_denormals(device):
    small = torch.full((8,), 1e-30).to(device)
    kept = small * 1e-10
    with changed(torch.set_flush_denormal, True, False):
        flushed = small * 1e-10
    kept_again = small * 1e-10
    assert [each.cpu().count_nonzero() for each in (kept, flushed, kept_again)] == [8, 0, 8]


@pytest.mark.parametrize(("first", "then"), [("highest", "default"), ("default", "highest")])
def test_highest_precision(device, first, then):
    x, weight = torch.randn(8, 64, 32, 32).to(device), torch.randn(64, 64, 3, 3).to(device)
    with changed(backends.set_mat_mul_precision, first, "default"):
        expected = F.conv2d(x, weight, padding=1).cpu()
        again = F.conv2d(x, weight, padding=1)
        backends.set_mat_mul_precision(then)
        assert torch.equal(again.cpu(), expected)


@pytest.mark.parametrize(
    ("setter", "new", "old"),
    [
        (set_mkldnn, False, True),
        (torch.backends.mkldnn.set_flags, False, True),
        (torch.backends.nnpack.set_flags, False, True),
        (set_mkldnn_precision, "bf16", "none"),
        (torch.set_float32_matmul_precision, "medium", "highest"),
        (torch.use_deterministic_algorithms, True, False),
        (torch.set_default_dtype, torch.float64, torch.float32),
    ],
)
def test_only_a_real_change_runs_pending_work(device, setter, new, old):
    x = torch.ones(3).to(device)
    x.lgamma()
    torch_xla.sync(wait=True)
    runs, pending = samples("ExecuteTime"), x.lgamma()
    setter(old)
    assert torch.ops.markstep._is_pending(pending)
    with changed(setter, new, old):
        torch_xla.sync(wait=True)
        assert samples("ExecuteTime") == runs + 1
    pending = x.lgamma()
    with changed(setter, new, old):
        assert not torch.ops.markstep._is_pending(pending)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_deterministic_algorithms_fill_new_memory(device, dtype):
    def make(place):
        like = torch.zeros(2, 3, dtype=dtype).to(place)
        strided = torch.empty_strided((2, 3), (1, 2), dtype=dtype, device=place)
        return like.new_empty(4), torch.empty_like(like), strided, like.clone().resize_(9), like

    torch.use_deterministic_algorithms(True)
    try:
        got, want = make(device), make("cpu")
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(got, want, equal_nan=True, check_device=False)


def test_a_write_that_a_read_left_pending_keeps_its_setting(device):
    table = torch.zeros(3000, 300).to(device)
    table.put_(torch.tensor([1, 2]).to(device), torch.ones(2).to(device))
    assert (torch.ones(4).to(device) * 2).sum().item() == 8
    with changed(torch.use_deterministic_algorithms, True, False):
        assert table.sum().item() == 2
