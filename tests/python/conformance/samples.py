"""Moves the samples of PyTorch's databases between devices, and compares what comes out."""

import tomllib
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())
# CI takes every so many entries, by their place in the list.
QUICK_SHARE = 12

TOLERANCES = {
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 1e-2,
    torch.complex32: 1e-2,
    torch.bfloat16: 4e-2,
}


def entries(database, items, name_of, share=QUICK_SHARE):
    """Parameters for a test. An entry in exceptions.toml must fail, so that the list stays true."""
    parameters = []
    for index, item in enumerate(items):
        name = name_of(item)
        marks = [pytest.mark.full] if index % share else []
        if reason := EXCEPTIONS[database].get(name):
            marks.append(pytest.mark.xfail(reason=reason, strict=True))
        parameters.append(pytest.param(item, id=name, marks=marks))
    return parameters


def twin(values, device):
    """A copy with the same strides, offsets and shared storages. Tensors on the host stay there."""
    storages = {}

    def move(value):
        if isinstance(value, torch.device | str) and str(value).startswith("xla"):
            return device
        if not isinstance(value, torch.Tensor):
            return value
        plain = value.detach()
        if value.is_conj() or value.is_neg():
            plain = plain.resolve_conj().resolve_neg()
        key = (plain.untyped_storage(), plain.dtype)
        if key not in storages:
            length = plain.untyped_storage().nbytes() // plain.element_size()
            whole = plain.as_strided((length,), (1,), 0)
            storages[key] = whole.to(device if value.is_xla else "cpu", copy=True)
        moved = storages[key].as_strided(plain.shape, plain.stride(), plain.storage_offset())
        return moved.detach().requires_grad_(value.requires_grad)

    return tree_map(move, values)


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def shared_storages(tensors):
    """For each tensor, the first of the list that it shares memory with."""
    storages = [tensor.untyped_storage() if tensor.numel() else object() for tensor in tensors]
    return [next(i for i, other in enumerate(storages) if other is each) for each in storages]


def assert_alike(got, want, values=True, strides=True):
    got, want = tree_leaves(got), tree_leaves(want)
    assert len(got) == len(want)
    for ours, eager in zip(got, want, strict=True):
        if not isinstance(eager, torch.Tensor):
            assert (
                ours == eager or ours == pytest.approx(eager, rel=1e-4, nan_ok=True) or not values
            )
            continue
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
        if strides and eager.numel():
            assert ours.stride() == eager.stride()
        if values:
            assert_values_close(ours.detach().cpu(), eager.detach())


def assert_values_close(ours, eager):
    if eager.dtype == torch.complex32 or (eager.is_complex() and eager.element_size() < 8):
        return assert_values_close(*(torch.view_as_real(x.resolve_conj()) for x in (ours, eager)))
    if eager.element_size() == 1 and eager.is_floating_point():
        ours, eager = ours.float(), eager.float()
    if torch.equal(ours, eager):
        return None
    tolerance = TOLERANCES.get(eager.dtype, 0)
    scale = eager.abs().nan_to_num(0, 0, 0).max().item() if tolerance else 0
    return torch.testing.assert_close(
        ours, eager, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True
    )


def gradients(results, inputs, order=1):
    """The gradients of a fixed mix of the results, and at order 2 those of these gradients."""
    leaves = [tensor for tensor in tensors_in(inputs) if tensor.requires_grad]
    found = []
    generator = torch.Generator().manual_seed(0)
    for level in range(order):
        roots = [tensor for tensor in tensors_in(results) if tensor.requires_grad]
        if not roots or not leaves:
            break
        slopes = [torch.rand(root.shape, generator=generator).to(root) for root in roots]
        results = torch.autograd.grad(
            roots, leaves, slopes, allow_unused=True, create_graph=level + 1 < order
        )
        found.append(results)
    return found


def outcome(action):
    """What `action()` returns, or what it raises at the call or at a read."""
    try:
        result = action()
        for tensor in tensors_in(result):
            tensor.detach().cpu()
    except Exception as error:
        return error
    return result


def assert_same_outcome(got, want, compare):
    if isinstance(want, Exception):
        assert type(got) is type(want), f"eager raises {want!r}, but we give {got!r}"
    elif isinstance(got, Exception):
        raise got
    else:
        compare(got, want)
