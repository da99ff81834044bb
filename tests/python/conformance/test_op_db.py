"""Every op of PyTorch's `op_db`, in every dtype that the CPU supports, against eager."""

import itertools
import re

import pytest
import torch
from samples import (
    assert_alike,
    assert_same_outcome,
    entries,
    gradients,
    outcome,
    shared_storages,
    tensors_in,
    twin,
)
from torch.testing._internal import common_methods_invocations as databases
from torch.utils._pytree import tree_map

import torch_xla

# The device has a stream of its own, so only the types and strides of these can match.
RANDOM = re.compile(
    r"rand.*|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal.*|uniform"
    r"|(svd|pca)_lowrank|nn.functional.(.*dropout.*|rrelu|fractional_max_pool.d)"
)
UNINITIALISED = re.compile(r"(new_)?empty.*")
# How many of an op's samples are taken, evenly spread, in float32 and in each other dtype.
FLOAT32_SAMPLES, OTHER_SAMPLES = 40, 4
LARGEST_SAMPLE = 50_000

FOREACH_OPS = [
    *databases.foreach_unary_op_db,
    *databases.foreach_binary_op_db,
    *databases.foreach_pointwise_op_db,
    *databases.foreach_reduce_op_db,
    *databases.foreach_other_op_db,
]


def name_of(op):
    return op.name + (f".{op.variant_test_name}" if op.variant_test_name else "")


def spread(samples, count):
    samples = [
        sample
        for sample in itertools.islice(samples, 10 * count)
        if sum(map(torch.numel, tensors_in((sample.input, sample.args)))) <= LARGEST_SAMPLE
    ]
    return samples[:: max(1, len(samples) // count)][:count]


def is_random(op, keywords):
    takes_dropout_by_position = op.name == "nn.functional.multi_head_attention_forward"
    return bool(RANDOM.fullmatch(op.name) or keywords.get("dropout_p") or takes_dropout_by_position)


def check(op, function, sample, order=0):
    """Twice on the device, since an ATen op runs at once the first time and in the graph after."""
    arguments = ((sample.input, *sample.args), sample.kwargs)
    values = not is_random(op, sample.kwargs) and not UNINITIALISED.fullmatch(op.name)

    def run(device, change=lambda value: value):
        positional, keywords = inputs = tree_map(change, twin(arguments, device))
        results = function(*positional, **keywords)
        return results, inputs, gradients(results, inputs, order)

    def compare(got, want):
        assert_alike(got[0], want[0], values)
        assert_alike(tensors_in(got[1][0]), tensors_in(want[1][0]), values)
        assert shared_storages(tensors_in(got[:2])) == shared_storages(tensors_in(want[:2]))
        try:
            assert_alike(got[2], want[2], values, strides=False)
        except AssertionError:
            assert_as_accurate(got[2], want[2], run("cpu", in_float64)[2])

    want = outcome(lambda: run("cpu"))
    for _ in range(2):
        try:
            assert_same_outcome(outcome(lambda: run(torch_xla.device())), want, compare)
        except Exception as error:
            error.add_note(f"{function.__name__}: {sample.summary()}")
            raise


def in_float64(value):
    if not torch.is_tensor(value) or value.dtype != torch.float32:
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


def assert_as_accurate(ours, eagers, exact):
    """Where a gradient cancels so badly that eager's own float32 is off, float64 decides."""
    for got, want, truth in zip(*map(tensors_in, (ours, eagers, exact)), strict=True):
        try:
            assert_alike(got, want, strides=False)
        except AssertionError:
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert (got.cpu() - truth).abs().max() <= 4 * (want - truth).abs().max()


def forms_of(op):
    def plain(*positional, **keywords):
        return op.op(*positional, **keywords)

    def in_place(first, *positional, **keywords):
        return op.inplace_variant(first, *positional, **keywords)

    def into_empty(*positional, **keywords):
        outs = tree_map(lambda like: like.new_empty(0), plain(*positional, **keywords))
        return op.op(*positional, **keywords, out=tuple(outs) if isinstance(outs, tuple) else outs)

    def into_gaps(*positional, **keywords):
        outs = tree_map(lambda x: x.new_zeros(*x.shape, 2)[..., 1], plain(*positional, **keywords))
        return op.op(*positional, **keywords, out=tuple(outs) if isinstance(outs, tuple) else outs)

    in_place_forms = [in_place] if op.inplace_variant else []
    return plain, in_place_forms + ([into_empty, into_gaps] if op.supports_out else [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", entries("op_db", [*databases.op_db, *FOREACH_OPS], name_of))
def test_op(op, device):
    plain, other_forms = forms_of(op)
    for dtype in sorted(op.supported_dtypes("cpu"), key=str):
        count = FLOAT32_SAMPLES if dtype == torch.float32 else OTHER_SAMPLES
        learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        samples = spread(op.sample_inputs(str(device), dtype, requires_grad=learns), count)
        for index, sample in enumerate(samples):
            twice = op.supports_gradgrad and dtype in (torch.float32, torch.float64)
            check(op, plain, sample, order=learns * (1 + twice))
            if index % 4 == 0 and dtype in (torch.float32, torch.int64, torch.complex64):
                check(op, plain, sample.noncontiguous(), order=int(learns))
                detached = sample.transform(lambda x: x.detach() if torch.is_tensor(x) else x)
                for form in other_forms:
                    check(op, form, detached)
    for mistake in op.error_inputs(str(device)) if op.error_inputs_func else ():
        sample = mistake.sample_input
        if "same device" in str(mistake.error_regex):  # Eager has one device, so cannot make it.
            with pytest.raises(RuntimeError, match="same device"):
                plain(sample.input, *sample.args, **sample.kwargs)
        else:
            check(op, plain, sample)
