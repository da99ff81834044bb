import pytest
import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import LAYOUTS, Case, assert_same, check_against_eager, check_same_error

attend = F.scaled_dot_product_attention
SEEN = torch.rand(2, 1, 29, 37, generator=torch.Generator().manual_seed(0)) < 0.7
SEEN[1, 0, 3] = False


def from_one_projection(x):
    return attend(*x.view(2, 50, 3, 4, 16).permute(2, 0, 3, 1, 4), is_causal=True)


def shapes(queries, keys, width, heads=3, key_heads=3):
    return [(2, heads, queries, width), *[(2, key_heads, keys, width)] * 2]


CASES = [
    Case("plain", attend, shapes(29, 37, 24)),
    Case("one-query", attend, shapes(1, 70, 64)),
    Case("one-key", attend, shapes(5, 1, 3)),
    Case("one-head", attend, [(1, 1, 130, 9)] * 3),
    Case("causal", lambda *x: attend(*x, is_causal=True, scale=0.3), shapes(75, 75, 70)),
    Case("causal-wide", lambda *x: attend(*x, is_causal=True), shapes(26, 90, 8)),
    Case("causal-tall", lambda *x: attend(*x, is_causal=True), shapes(90, 26, 8)),
    Case("grouped", lambda *x: attend(*x, enable_gqa=True), shapes(29, 37, 16, 6, 2)),
    Case("masked", attend, [*shapes(29, 37, 20), SEEN]),
    Case("biased", attend, [*shapes(29, 37, 20), SEEN[0, 0].float()]),
    Case("biased-by-query", attend, [*shapes(29, 37, 20), SEEN[..., :1].float()]),
    Case("strided", from_one_projection, [(2, 50, 192)]),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_gives_eagers_values_strides_and_gradients(case, layout):
    check_against_eager(case, layout)


TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-12}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("kind", ["causal", "masked", "float32-mask", "dropout", "wide-values"])
def test_other_dtypes_are_lowered(kind, dtype):
    torch.manual_seed(0)
    operands = [torch.randn(shape).to(dtype) for shape in shapes(29, 37, 16, 4, 2)]
    if kind == "wide-values":
        operands[2] = operands[2].repeat(1, 1, 1, 2)

    def attention(*given):
        mask = {"masked": SEEN, "float32-mask": SEEN.float()}.get(kind)
        mask = None if mask is None else mask.to(given[0].device)
        # Eager misreads a float32 mask beside float64 queries.
        if kind == "float32-mask" and dtype == torch.float64 and mask.is_cpu:
            mask = mask.double()
        # A chance of 1e-15 drops nothing.
        dropout = 1e-15 if kind == "dropout" else 0
        return attend(*given, mask, dropout, kind == "causal", scale=0.3, enable_gqa=True)

    met.clear_counters()
    got = with_gradients(attention, "xla", *operands)
    assert met.executed_fallback_ops() == []
    assert_same(got, with_gradients(attention, "cpu", *operands), TOLERANCES[dtype], strides=False)


def kept_weights(query, key):
    """What dropout keeps under seed 1, read through values that are the identity."""
    torch.manual_seed(1)
    identity = torch.eye(key.shape[2], device="xla").expand(key.shape).contiguous()
    return attend(query * 0, key, identity, dropout_p=0.3, enable_gqa=True).cpu() != 0


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": SEEN}], ids=list)
def test_dropout_and_its_gradients_use_one_draw(options, order):
    operands = [torch.randn(shape) for shape in shapes(29, 37, 37, 4, 2)]
    kept = kept_weights(*(each.to("xla") for each in operands[:2]))
    assert kept.float().mean().item() == pytest.approx(0.7, abs=0.02)

    def by_hand(query, key, value):
        identity = torch.eye(37).expand(key.shape)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            weights = attend(query, key, identity, enable_gqa=True, **options)
        return weights * kept / 0.7 @ value.repeat_interleave(2, 1)

    def natively(*given):
        torch.manual_seed(1)
        moved = {name: x.to("xla") if torch.is_tensor(x) else x for name, x in options.items()}
        return attend(*given, dropout_p=0.3, enable_gqa=True, **moved)

    def results(function, device):
        leaves = [each.to(device, copy=True).requires_grad_() for each in operands]
        found = [function(*leaves).mul_(2)]
        for left in reversed(range(order)):
            loss = sum(each.square().sum() for each in found)
            found += torch.autograd.grad(loss, leaves, create_graph=left > 0)
        return found

    assert_same(results(natively, "xla"), results(by_hand, "cpu"), 1e-4, strides=False)


def with_gradients(function, device, *operands):
    leaves = [each.to(device, copy=True).requires_grad_() for each in operands]
    result = function(*leaves)
    weights = torch.linspace(-1, 2, result.numel()).view(result.shape).to(result)
    return result, torch.autograd.grad(result, leaves, weights)


# A chance of 1e-9 drops nothing. Eager's two kernels give such rows different gradients.
@pytest.mark.parametrize("dropout", [0, 1e-9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("penalty", ["inf", "1e9", "min"])
def test_rows_whose_keys_are_all_masked(penalty, dtype, dropout):
    lowest = {"inf": -torch.inf, "1e9": -1e9, "min": torch.finfo(dtype).min}[penalty]
    mask = torch.where(SEEN, 0, lowest).to(dtype)
    operands = [torch.randn(shape, dtype=dtype) for shape in shapes(29, 37, 16, 4, 2)]

    def masked(*given):
        return attend(*given, mask.to(given[0].device), dropout, enable_gqa=True)

    got, want = (with_gradients(masked, device, *operands) for device in ("xla", "cpu"))
    assert_same(got, want, 1e-4 if dtype == torch.float32 else 4e-2, strides=False)


@pytest.mark.parametrize("dropout", [0, 1e-9])
@pytest.mark.parametrize("width", [1, 48])
def test_huge_scores_choose_one_key(width, dropout):
    query, key, value = torch.randn(3, 1, 2, 33, width)

    def huge(given):
        queries, keys = (each.to(given) * 65536 for each in (query, key))
        return attend(queries, keys, given, dropout_p=dropout, scale=0.37)

    # In float32, eager's own gradient overflows.
    result, (gradient,) = with_gradients(huge, "cpu", value.double())
    assert_same(
        with_gradients(huge, "xla", value), (result.float(), gradient.float()), strides=False
    )


@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 5, 8), (1, 2, 5, 8)])
def test_a_mask_with_the_causal_flag_raises(shape, dtype, dropout):
    def both(device):
        x, mask = torch.ones(shape, dtype=dtype, device=device), torch.ones(5, 5, device=device)
        attend(x, x, x, mask > 0, dropout, is_causal=True)

    check_same_error(both)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_no_matrix_of_queries_by_keys_is_recorded(dropout):
    x = torch.randn(1, 2, 777, 8).to("xla").requires_grad_()
    met.clear_counters()
    attend(x, x, x, dropout_p=dropout, is_causal=True).sum().backward()
    graph = torch_xla._XLAC._get_xla_tensors_text([x.grad])
    assert "attention_grads" in graph
    assert "777,777" not in graph
    assert met.executed_fallback_ops() == []
