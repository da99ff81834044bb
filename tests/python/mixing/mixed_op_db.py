"""Calls each entry of `op_db` with tensors on both sides, and prints what differs from eager."""

import contextlib
import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from markstep._run import mixing

SAMPLES = 3
# Its CPU kernel takes bfloat16 only because autocast casts for the ops that it calls in turn.
EXCEPTIONS = {"linalg.polar"}
MODES = {
    "with gradients": contextlib.nullcontext,
    "in inference": torch.inference_mode,
    "in place": contextlib.nullcontext,
    "under autocast": lambda: torch.autocast("cpu"),
}


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def call(op, sample, mode, is_on_device):
    """Returns the results, and then the gradients or the arguments."""
    places = itertools.count()

    def copy(tensor):
        is_moved = is_on_device(next(places)) and tensor.layout == torch.strided
        made = tensor.detach().to("xla" if is_moved else "cpu", copy=True)
        if mode == "under autocast" and made.dtype == torch.float32:
            made = made.bfloat16()
        return made.requires_grad_(tensor.requires_grad and mode == "with gradients")

    given = tree_map_only(torch.Tensor, copy, (sample.input, sample.args, sample.kwargs))
    with MODES[mode]():
        function = op.inplace_variant if mode == "in place" else op
        results = tensors_in(function(given[0], *given[1], **given[2]))
    roots = [each for each in results if each.requires_grad and each.layout == torch.strided]
    if not roots:
        return results + tensors_in(given)
    leaves = [each for each in tensors_in(given) if each.requires_grad]
    ones = [torch.ones(each.shape, dtype=each.dtype) for each in roots]
    return results + tensors_in(torch.autograd.grad(roots, leaves, ones, allow_unused=True))


def check(op, sample, mode):
    try:
        wanted = call(op, sample, mode, lambda _: False)
    except Exception:
        return
    count = len(tensors_in((sample.input, sample.args, sample.kwargs)))
    placements = [lambda place: place == 0, lambda place: place != 0] if count > 1 else []
    if mode == "under autocast":
        placements = [lambda _: True, *placements[1:]]
    # Random ops seed themselves in `op_db`, and then draw other numbers on the device.
    has_values = (
        mode != "under autocast" and not op.has_nondeterministic_output and not is_random(op)
    )
    for placement in placements:
        for got, want in zip(call(op, sample, mode, placement), wanted, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, want.dtype)
            if has_values:
                torch.testing.assert_close(got.cpu(), want, rtol=1e-3, atol=1e-3, equal_nan=True)


def is_random(op):
    return "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())


def main():
    warnings.simplefilter("ignore")
    mixing.enable()
    for op in op_db:
        if torch.float32 not in op.dtypes or op.name in EXCEPTIONS:
            continue
        samples = op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd)
        for sample, mode in itertools.product(itertools.islice(samples, 0, 3 * SAMPLES, 3), MODES):
            try:
                check(op, sample, mode)
            except Exception as error:
                print(op.name, op.variant_test_name, mode, repr(error)[:200], flush=True)
                break


if __name__ == "__main__":
    main()
