"""Moves the samples of PyTorch's databases between devices, and makes their gradients."""

import itertools
import tomllib
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())
# CI takes every so many entries, by their place in the list.
QUICK_SHARE = 12
LARGEST_SAMPLE = 50_000


def entries(database, items, name_item, share=QUICK_SHARE):
    """Parameters for a test. An entry in exceptions.toml must fail, so that the list stays true."""
    parameters = []
    for index, item in enumerate(items):
        name = name_item(item)
        marks = [pytest.mark.full] if index % share else []
        if reason := EXCEPTIONS[database].get(name):
            marks.append(pytest.mark.xfail(reason=reason, strict=True))
        parameters.append(pytest.param(item, id=name, marks=marks))
    return parameters


def spread(samples, count):
    """At most `count` of an entry's smaller samples, taken evenly."""
    samples = [
        sample
        for sample in itertools.islice(samples, 10 * count)
        if sum(map(torch.numel, tensors_in((sample.input, sample.args)))) <= LARGEST_SAMPLE
    ]
    return samples[:: max(1, len(samples) // count)][:count]


def name_of(op):
    return op.name + (f".{op.variant_test_name}" if op.variant_test_name else "")


def twin(values, device, moves_host=False):
    """A copy with the same strides, offsets and shared storages.

    Tensors on the host stay there, unless `moves_host`.
    """
    storages = {}

    def move(value):
        if isinstance(value, torch.device | str) and str(value).startswith("xla"):
            return device
        if not isinstance(value, torch.Tensor):
            return value
        plain = value.detach()
        target = device if value.is_xla or moves_host else "cpu"
        if value.layout != torch.strided:
            return plain.to(target, copy=True).requires_grad_(value.requires_grad)
        if value.is_conj() or value.is_neg():
            plain = plain.resolve_conj().resolve_neg()
        key = (plain.untyped_storage(), plain.dtype)
        if key not in storages:
            length = plain.untyped_storage().nbytes() // plain.element_size()
            whole = plain.as_strided((length,), (1,), 0)
            storages[key] = whole.to(target, copy=True)
        moved = storages[key].as_strided(plain.shape, plain.stride(), plain.storage_offset())
        return moved.detach().requires_grad_(value.requires_grad)

    return tree_map(move, values)


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def shared_storages(tensors):
    """For each tensor, the first of the list that it shares memory with."""
    storages = [
        tensor.untyped_storage() if tensor.numel() and tensor.layout == torch.strided else object()
        for tensor in tensors
    ]
    return [next(i for i, other in enumerate(storages) if other is each) for each in storages]


def gradient_stages(results, inputs, order):
    """Yields each stage of differentiating a fixed mix of the results, as its name and gradients.

    A backward pass that makes a graph runs other code than a plain one, so order 2 has both.
    """
    leaves = [tensor for tensor in tensors_in(inputs) if tensor.requires_grad]

    def differentiate(values, **options):
        roots = [tensor for tensor in tensors_in(values) if tensor.requires_grad]
        generator = torch.Generator().manual_seed(0)
        weights = [torch.rand(root.shape, generator=generator).to(root) for root in roots]
        if not roots or not leaves:
            return ()
        return torch.autograd.grad(roots, leaves, weights, allow_unused=True, **options)

    if order >= 1:
        yield "backward", differentiate(results, retain_graph=order > 1)
    if order >= 2:
        gradients = differentiate(results, create_graph=True)
        yield "backward with a graph", gradients
        yield "double backward", differentiate(gradients)
