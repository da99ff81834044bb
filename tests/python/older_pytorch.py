"""The tests that cannot pass on the oldest PyTorch that we support, with the reasons."""

import re

import pytest
import torch

IS_OLDEST = torch.__version__ < "2.12"

REASONS = {
    r"test_other_dtypes_are_lowered_too\[SGD.*float16": "its fused SGD is wrong in 16 bits",
    r"test_a_mask_with_the_causal_flag_raises\[shape1-dtype.-0\]": "its fused attention takes both",
    r"test_matches_eager\[range-of-": "it has no complex arange",
    r"test_is_lowered_and_exports\[arange.start_step\]": "its arange dies of an integer step of 0",
    r"test_gives_eagers_results\[group-norm-(vmap|batched-back|jvp|dual)": "its group norm raises",
    r"\[softshrink": "its softshrink rounds the threshold, and keeps the sign of a zero",
    r"test_unary\[clamp-widely\]": "limits that the dtype cannot hold are left to its kernel",
    r"\[put-nothing-contiguous\]": "a write to no rows is left to its kernel",
    r"only_cuda_takes.*\[__rmod__\]": "its samples for CUDA divide integers by zero",
    r"\[resize-one-picture-contiguous\]": "it gives a batch of one resized image another stride",
}


def mark_expected_failures(items):
    for item in items if IS_OLDEST else ():
        for pattern, reason in REASONS.items():
            if re.search(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=f"PyTorch 2.11: {reason}", run=False))
