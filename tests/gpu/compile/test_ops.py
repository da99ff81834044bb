"""Single layers, as the CUDA plugin compiles them for an H100."""

import h100
import pytest
import torch
import torch.nn.functional as F


def compiled(function, *shapes, dtype=torch.bfloat16):
    """Returns the program that computes the function's gradients."""
    inputs = [torch.randn(shape, dtype=dtype).to("xla").requires_grad_() for shape in shapes]

    def step():
        return torch.autograd.grad(function(*inputs).square().sum(), inputs)

    (module,) = h100.modules_of(step)
    return h100.compile_module(module)


def calls(program):
    return {(each.target, each.dtype) for each in program.products}


@pytest.mark.parametrize(
    ("dtype", "name", "is_masked"), [(torch.bfloat16, "bf16", True), (torch.half, "f16", False)]
)
def test_attention_is_cudnns(dtype, name, is_masked):
    how = {"attn_mask": (torch.rand(2, 1, 64, 64) > 0.3).to("xla")} if is_masked else {}

    def attend(*inputs):
        return F.scaled_dot_product_attention(
            *inputs, **how, is_causal=not is_masked, enable_gqa=True
        )

    program = compiled(attend, (2, 4, 64, 32), *[(2, 2, 64, 32)] * 2, dtype=dtype)
    kernel = "__cudnn$fmhaScaleBiasSoftmax" if is_masked else "__cudnn$fmhaSoftmax"
    assert calls(program) == {(kernel, name), (kernel + "Backward", name)}


@pytest.mark.parametrize("chance", [0, 0.1])
def test_attention_that_cudnn_cannot_take_is_16_bit_and_draws_only_for_dropout(chance):
    def attend(*inputs):
        return F.scaled_dot_product_attention(*inputs, dropout_p=chance)

    program = compiled(attend, *[(2, 4, 64, 36)] * 3)
    assert calls(program) == {("__cublas$lt$matmul", "bf16")}
    assert ("xor" in program.opcodes) == bool(chance)


def test_only_products_that_a_library_runs_count_as_its_calls():
    counts = torch.randint(9, (64, 64), dtype=torch.int32).to("xla")

    def layers(image, filters, bias):
        # No library multiplies int32 matrices, so XLA writes that kernel.
        return F.conv2d(image, filters, bias) * (counts @ counts)

    program = compiled(layers, (2, 8, 66, 66), (16, 8, 3, 3), (16,))
    assert calls(program) == {("__cudnn$convolution", "bf16"), ("dot", "s32")}


def test_xla_use_bf16_narrows_float32_products(monkeypatch):
    def layers(image, filters, weight):
        return F.conv2d(image, filters) @ weight

    shapes = (2, 8, 66, 66), (16, 8, 3, 3), (64, 32)
    assert {dtype for _, dtype in calls(compiled(layers, *shapes, dtype=torch.float))} == {"f32"}
    monkeypatch.setenv("XLA_USE_BF16", "1")
    assert {dtype for _, dtype in calls(compiled(layers, *shapes, dtype=torch.float))} == {"bf16"}


def test_fixed_slices_are_static():
    program = compiled(lambda x: x[:, 3:9] * x[:, 10:16], (8, 20))
    assert not any(each.startswith("dynamic") for each in program.opcodes)
