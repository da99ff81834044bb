"""Finds calls of each Core ATen operator, in every dtype that eager's CPU kernel takes.

Most come from PyTorch's `op_db`: its samples run on the CPU, forward and backward, and we note the
calls that reach the operator. The few operators that no sample reaches have calls written here.
"""

import collections
import contextlib
import functools
import warnings

import torch
from samples import gradient_stages, name_of, spread, twin
from torch.testing import make_tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
]


def _core_ops():
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        base, _, overload = name.removeprefix("aten::").partition(".")
        op = getattr(getattr(torch.ops.aten, base, None), overload or "default", None)
        if name.startswith("aten::") and op is not None and torch.Tag.core in op.tags:
            yield name.removeprefix("aten::"), op


CORE_OPS = dict(_core_ops())

# The `op_db` entries that reach an operator, where none has its name. `nn.functional.` is left out.
ENTRIES = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool2d_backward": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_cdist_forward": "cdist",
    "_embedding_bag": "embedding_bag",
    "_fft_c2r": "fft.irfft fft.irfftn fft.hfft2",
    "_fft_r2c": "fft.rfft fft.rfftn fft.fft2",
    "_log_softmax": "log_softmax",
    "_pdist_forward": "pdist",
    "_softmax": "softmax",
    "avg_pool2d_backward": "avg_pool2d",
    "col2im": "unfold",
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "convolution_backward": "conv1d conv2d conv3d conv_transpose2d",
    "embedding_dense_backward": "embedding",
    "index": "__getitem__",
    "max_pool2d_with_indices": "max_pool2d",
    "max_pool2d_with_indices_backward": "max_pool2d",
    "max_pool3d_with_indices": "max_pool3d",
    "native_group_norm": "group_norm",
    "native_group_norm_backward": "group_norm",
    "native_layer_norm_backward": "native_layer_norm",
    "reflection_pad1d": "pad.reflect",
    "reflection_pad2d": "pad.reflect",
    "replication_pad2d": "pad.replicate",
    "upsample_bilinear2d": "interpolate.bilinear",
    "upsample_nearest2d": "interpolate.nearest",
}


TAKE_A_NUMBER = (
    "add sub mul div fmod remainder fill eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor"
)


def _with_number(x):
    return [(x(5, 7), 3), (x(), 2), (x(6), 0.75), (x(6), True)]


def _batch_norm(x, *options):
    return [(x(4, 3, 5), x(3), x(3), *options), (x(4, 3, 5, 2), None, None, *options)]


# Each takes a function that makes a random tensor, and gives tuples of arguments. A last dict has
# the keywords.
WRITTEN = {
    **{f"{name}.Scalar": _with_number for name in TAKE_A_NUMBER.split()},
    "pow.Tensor_Scalar": lambda x: [*_with_number(x), (x(6), 0.5), (x(6), -1), (x(6), 0)],
    "pow.Scalar": lambda x: [(2, x(5)), (0.5, x(5)), (1, x(5))],
    "div.Scalar_mode": lambda x: [
        (*each, {"rounding_mode": mode})
        for each in _with_number(x)
        for mode in ("floor", "trunc", None)
    ],
    "atan2.out": lambda x: [(x(3, 4), x(4), {"out": torch.atan2(x(3, 4), x(4))})],
    "clamp": lambda x: [(x(9), 1, 3), (x(9), None, 2), (x(2, 3), 0.5)],
    "any.dims": lambda x: [(x(3, 4, 2), [0, 2]), (x(3, 4), None, True), (x(3), [])],
    "var.dim": lambda x: [(x(3, 4, 5), [0, 2]), (x(3, 4), [1], False, True)],
    "scatter.value": lambda x: [(x(4, 3), 0, torch.tensor([[3, 0], [1, 1]]), 1)],
    "alias": lambda x: [(x(3, 4),)],
    "copy": lambda x: [(x(3, 4), x(4)), (x(3, 4).T, torch.ones(4, 3))],
    "_local_scalar_dense": lambda x: [(x(),), (x(1, 1),)],
    "_to_copy": lambda x: [(x(3, 4).T, {"dtype": dtype}) for dtype in DTYPES],
    "arange.start_step": lambda x: [
        (*limits, {"dtype": x().dtype}) for limits in [(1, 9, 2), (9, 0, -1), (0.5, 4, 0.3)]
    ],
    "rand": lambda x: [([3, 4], {"dtype": x().dtype})],
    "randperm": lambda x: [(17, {"dtype": x().dtype})],
    "native_dropout": lambda x: [(x(5, 6), 0.25, True), (x(5), 0.5, False), (x(5), 1.0, True)],
    "_native_batch_norm_legit.no_stats": lambda x: _batch_norm(x, True, 0.1, 1e-5),
    "_native_batch_norm_legit_no_training": lambda x: _batch_norm(x, x(3), x(3) ** 2, 0.1, 1e-5),
    "reflection_pad3d": lambda x: [
        (x(2, 3, 4, 5), [1, 2, 0, 3, 2, 1]),
        (x(1, 2, 3, 3, 3), [1] * 6),
    ],
    "replication_pad3d": lambda x: [(x(2, 3, 4, 5), [1, 2, -1, 3, 4, 1])],
    "sym_is_contiguous": lambda x: [(x(3, 4).T,)],
    "sym_numel": lambda x: [(x(3, 4),)],
    "sym_storage_offset": lambda x: [(x(3, 4)[1],)],
    "sym_size.int": lambda x: [(x(3, 4), 1)],
    "sym_stride.int": lambda x: [(x(3, 4), 0)],
}

Call = collections.namedtuple("Call", "dtype positional keywords")


class _CallRecorder(TorchDispatchMode):
    def __init__(self, op, dtype):
        super().__init__()
        self.op, self.dtype, self.calls = op, dtype, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is self.op:
            with torch.inference_mode(False):
                self.calls.append(Call(self.dtype, *twin((args, kwargs or {}), "cpu")))
        return op(*args, **kwargs or {})


def _entries(name):
    base = name.partition(".")[0]
    wanted = ENTRIES.get(base, base).split()
    names = [(entry, name_of(entry).removeprefix("nn.functional.")) for entry in op_db]
    return [e for e, own in names if own in wanted or own.partition(".")[0] in wanted]


def _recorded_calls(name, dtype, sample_count):
    recorder = _CallRecorder(CORE_OPS[name], dtype)
    needs_backward = "backward" in name or name == "col2im"
    # Autograd would take a composite operator apart before the recorder saw it.
    is_composite = recorder.op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    for entry in _entries(name):
        dtypes = entry.supported_backward_dtypes if needs_backward else entry.supported_dtypes
        if dtype not in dtypes("cpu"):
            continue
        learns = (needs_backward or name == "_embedding_bag") and (
            dtype.is_floating_point or dtype.is_complex
        )
        for sample in spread(entry.sample_inputs("cpu", dtype, requires_grad=learns), sample_count):
            with torch.inference_mode(is_composite), recorder:
                results = entry.op(sample.input, *sample.args, **sample.kwargs)
                list(gradient_stages(results, (sample.input, sample.args), int(needs_backward)))
    return recorder.calls


def _written_calls(name, dtype):
    def make(*shape):
        return make_tensor(shape, dtype=dtype, device="cpu", exclude_zero=True)

    with contextlib.suppress(RuntimeError, TypeError):  # Not every dtype can be made, or has `abs`.
        for arguments in WRITTEN[name](make):
            has_keywords = isinstance(arguments[-1], dict)
            yield (
                Call(dtype, arguments[:-1], arguments[-1])
                if has_keywords
                else Call(dtype, arguments, {})
            )


def arguments_on(device, op, call):
    positional, keywords = twin((call.positional, call.keywords), device, moves_host=True)
    if any(argument.name == "device" for argument in op._schema.arguments):
        keywords = {**keywords, "device": torch.device(device)}
    return positional, keywords


def _eager_accepts(op, call):
    positional, keywords = arguments_on("cpu", op, call)
    try:
        op(*positional, **keywords)
    except (RuntimeError, TypeError):
        return False
    return True


def _candidates(name, dtype, count):
    if name in WRITTEN:
        return _written_calls(name, dtype)
    # An entry's samples may mostly reach the operator's other overloads.
    return _recorded_calls(name, dtype, count + 1) or _recorded_calls(name, dtype, 24)


@functools.cache
def calls_of(name, float32_count, other_count):
    """Up to so many calls in float32, and in each other dtype, that eager accepts."""
    calls = []
    for dtype in DTYPES:
        count = float32_count if dtype == torch.float32 else other_count
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            found = _candidates(name, dtype, count)
            found = [call for call in found if _eager_accepts(CORE_OPS[name], call)]
        # From the end, since the first samples tend to be scalars.
        calls += found[:: -max(1, len(found) // count)][:count]
    return calls
