"""Every op of PyTorch's `op_db`, in every dtype that the CPU supports, against eager."""

import re

import pytest
import torch
from samples import entries, gradient_stages, name_of, shared_storages, spread, tensors_in, twin
from stages import ALIASING, FORWARD, check_stages
from torch.testing._internal import common_methods_invocations as databases
from torch.utils._pytree import tree_map

# The device has a stream of its own, so only the types and strides of these can match.
RANDOM = re.compile(
    r"rand.*|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal.*|uniform"
    r"|(svd|pca)_lowrank|nn.functional.(.*dropout.*|rrelu|fractional_max_pool.d)"
)
UNINITIALISED = re.compile(r"(new_)?empty.*")
# Eager's kernels for these write `out=` as if it had no gaps, which is a fault of theirs.
IGNORE_OUT_STRIDES = {"nn.functional.gelu", "nn.functional.avg_pool3d", "narrow_copy"}
# How many of an op's samples are taken, evenly spread, in float32 and in each other dtype.
FLOAT32_SAMPLES, OTHER_SAMPLES = 40, 4

FOREACH_OPS = [
    *databases.foreach_unary_op_db,
    *databases.foreach_binary_op_db,
    *databases.foreach_pointwise_op_db,
    *databases.foreach_reduce_op_db,
    *databases.foreach_other_op_db,
]


# The jiterator's ops run on CUDA alone.
OPS = [op for op in (*databases.op_db, *FOREACH_OPS) if not op.name.startswith("jiterator")]


def is_random(op, keywords):
    takes_dropout_by_position = op.name == "nn.functional.multi_head_attention_forward"
    return bool(RANDOM.fullmatch(op.name) or keywords.get("dropout_p") or takes_dropout_by_position)


def check(op, function, sample, order=0, may_raise=False):
    arguments = ((sample.input, *sample.args), sample.kwargs)

    def stages(device, change):
        positional, keywords = inputs = tree_map(change, twin(arguments, device))
        results = function(*positional, **keywords)
        yield FORWARD, (results, tensors_in(positional))
        everything = tensors_in((results, inputs))
        yield ALIASING, [shared_storages(everything), [each.requires_grad for each in everything]]
        yield from gradient_stages(results, inputs, order)

    values = not is_random(op, sample.kwargs) and not UNINITIALISED.fullmatch(op.name)
    try:
        return check_stages(stages, values, may_raise)
    except Exception as error:
        error.add_note(f"{function.__name__}: {sample.summary()}")
        raise


def forms_of(op):
    def plain(*positional, **keywords):
        if op.name == "_foreach_zero":  # It has only its in-place form, which a leaf refuses.
            positional = tree_map(torch.clone, positional)
        return op.op(*positional, **keywords)

    def in_place(first, *positional, **keywords):
        return op.inplace_variant(first, *positional, **keywords)

    def into_empty(*positional, **keywords):
        outs = tree_map(lambda like: like.new_empty(0), plain(*positional, **keywords))
        return op.op(*positional, **keywords, out=tuple(outs) if isinstance(outs, tuple) else outs)

    def into_gaps(*positional, **keywords):
        results = plain(*positional, **keywords)
        outs = tree_map(lambda x: x.new_zeros(*x.shape, 2)[..., 1], results)
        outs = op.op(*positional, **keywords, out=tuple(outs) if isinstance(outs, tuple) else outs)
        if op.name in IGNORE_OUT_STRIDES and not outs.is_xla:
            outs.copy_(results)
        return outs

    in_place_forms = [in_place] if op.inplace_variant else []
    return plain, in_place_forms + ([into_empty, into_gaps] if op.supports_out else [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", entries("op_db", OPS, name_of))
def test_op(op, device):
    plain, other_forms = forms_of(op)
    # The foreach ops' samples mix in numbers of dtypes that the op refuses.
    may_raise, compared = op.name.startswith("_foreach"), []
    for dtype in sorted(op.supported_dtypes("cpu"), key=str):
        count = FLOAT32_SAMPLES if dtype == torch.float32 else OTHER_SAMPLES
        learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        samples = spread(op.sample_inputs(str(device), dtype, requires_grad=learns), count)
        for index, sample in enumerate(samples):
            twice = op.supports_gradgrad and dtype in (torch.float32, torch.float64)
            compared.append(check(op, plain, sample, learns * (1 + twice), may_raise))
            if index % 4 == 0 and dtype in (torch.float32, torch.int64, torch.complex64):
                detached = sample.transform(lambda x: x.detach() if torch.is_tensor(x) else x)
                # For this op, eager asserts that a tensor which needs a gradient is contiguous.
                source = detached if op.name == "as_strided_scatter" else sample
                if all(each.layout == torch.strided for each in tensors_in(sample.input)):
                    check(op, plain, source.noncontiguous(), int(learns), may_raise=True)
                for form in other_forms:
                    check(op, form, detached, may_raise=True)
    assert any(compared) or not compared, "eager refuses every sample"
    for mistake in op.error_inputs(str(device)) if op.error_inputs_func else ():
        sample = mistake.sample_input
        if "same device" in str(mistake.error_regex):  # Eager has one device, so cannot make it.
            with pytest.raises(RuntimeError, match="same device"):
                plain(sample.input, *sample.args, **sample.kwargs)
        else:
            check(op, plain, sample, may_raise=True)
