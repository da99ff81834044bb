"""Norms, softmax and losses in each floating dtype, with their gradients."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import inf, nan
from torch.utils._pytree import tree_leaves

import torch_xla.debug.metrics as met
from eager_check import LAYOUTS, Case, assert_same, check_against_eager, check_same_error

aten = torch.ops.aten
IMAGE, CHANNELS = (3, 6, 5, 4), (6,)
PIXEL_LABELS = (torch.arange(60) % 7).view(3, 5, 4)
LABELS = torch.tensor([0, 4, 2, -100, 4, 1])
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-12}


def running_statistics(like):
    steps = torch.arange(1, 7, device=like.device).to(like.dtype)
    return steps / 4 - 1, steps / 2


def batch_norm(x, weight, bias, training=True):
    running = running_statistics(weight)
    return F.batch_norm(x, *running, weight, bias, training), running


def instance_norm(x, weight, bias):
    running = running_statistics(weight)
    return F.instance_norm(x, *running, weight, bias), running


def cross_entropy(x, labels, **options):
    weight = torch.arange(1, x.shape[min(1, x.dim() - 1)] + 1, device=x.device).to(x.dtype)
    return F.cross_entropy(x, labels.to(x.device), weight, **options)


def binary_cross_entropy(x, target, **options):
    weight = torch.arange(1, 5, device=x.device).to(x.dtype)
    return F.binary_cross_entropy((x / 2).sigmoid(), target.detach().sigmoid(), weight, **options)


NORMS = [
    Case("batch", batch_norm, [IMAGE, CHANNELS, CHANNELS]),
    Case("batch-eval", partial(batch_norm, training=False), [IMAGE, CHANNELS, CHANNELS]),
    Case("instance", instance_norm, [IMAGE, CHANNELS, CHANNELS]),
    Case("layer", lambda x, w, b: F.layer_norm(x, (5, 4), w, b), [IMAGE, (5, 4), (5, 4)]),
    Case("group", lambda x, w, b: F.group_norm(x, 2, w, b), [IMAGE, CHANNELS, CHANNELS]),
    Case("group-rows", lambda x, w: F.group_norm(x, 2, w), [(5, 6), CHANNELS]),
]
OTHERS = [
    Case("group-bare", lambda x: F.group_norm(x, 3), [(2, 6, 7)]),
    Case("rms", lambda x, w: F.rms_norm(x, (5, 4), w), [IMAGE, (5, 4)]),
    Case("rms-bare", lambda x: F.rms_norm(x, (9,), eps=0.1), [(9,)]),
    Case("weight-norm", lambda v, g: torch._weight_norm(v, g, 0), [IMAGE, (3, 1, 1, 1)]),
    Case("weight-norm-last", lambda v, g: torch._weight_norm(v, g, 2), [(3, 5, 4), (1, 1, 4)]),
    Case("softmax", lambda x: (x.softmax(1), x.log_softmax(-1)), [IMAGE]),
    Case("cross-entropy", partial(cross_entropy, labels=LABELS), [(6, 5)]),
    Case("cross-entropy-one", partial(cross_entropy, labels=LABELS[1], reduction="none"), [(5,)]),
    Case(
        "smoothed", lambda x: F.cross_entropy(x, LABELS.to(x.device), label_smoothing=0.1), [(6, 5)]
    ),
    Case("pixels", partial(cross_entropy, labels=PIXEL_LABELS, ignore_index=6), [IMAGE]),
    Case("pixels-each", partial(cross_entropy, labels=PIXEL_LABELS % 6, reduction="none"), [IMAGE]),
    Case("nll", lambda x: F.nll_loss(x, LABELS.to(x.device), reduction="sum"), [(6, 5)]),
    Case("mse-each", partial(F.mse_loss, reduction="none"), [IMAGE, IMAGE]),
    Case("l1", F.l1_loss, [IMAGE, IMAGE]),
    Case("smooth-l1", partial(F.smooth_l1_loss, beta=2.0), [IMAGE, IMAGE]),
    Case("huber-each", partial(F.huber_loss, delta=2.0, reduction="none"), [IMAGE, IMAGE]),
    Case("binary", binary_cross_entropy, [IMAGE, IMAGE]),
    Case("binary-each", partial(binary_cross_entropy, reduction="none"), [IMAGE, IMAGE]),
]


def in_dtypes(case, dtype, parameter_dtype):
    def function(first, *rest):
        return case.function(first.to(dtype), *(each.to(parameter_dtype) for each in rest))

    return Case(case.name, function, case.inputs, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "gaps"])
@pytest.mark.parametrize("case", NORMS + OTHERS, ids=str)
def test_float32(case, layout):
    check_against_eager(case, layout)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", NORMS + OTHERS, ids=str)
def test_16_bit_floats(case, dtype):
    check_against_eager(in_dtypes(case, dtype, dtype), "contiguous")


@pytest.mark.parametrize("case", NORMS, ids=str)
def test_float32_parameters_beside_bfloat16(case):
    check_against_eager(in_dtypes(case, torch.bfloat16, torch.float32), "contiguous")


@pytest.mark.parametrize("case", NORMS + OTHERS, ids=str)
def test_float64_keeps_its_precision(case):
    def run(device):
        torch.manual_seed(0)
        leaves = [torch.randn(each).double().to(device).requires_grad_() for each in case.inputs]
        met.clear_counters()
        results = tree_leaves(case.function(*leaves))
        loss = sum(each.sin().sum() for each in results)
        gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
        assert met.executed_fallback_ops() == []
        return results, [each for each in gradients if each is not None]

    assert_same(run("xla"), run("cpu"), TOLERANCES[torch.float64])


def check_lowered(function, *operands):
    met.clear_counters()
    got = function(*(each.to("xla") for each in operands))
    assert met.executed_fallback_ops() == []
    assert_same(got, function(*operands))


def test_every_form_of_batch_norm():
    def forms(x, w):
        running, options = running_statistics(w), (0.1, 1e-5)
        updated = aten._batch_norm_with_update(x, w, w, *running, *options)
        (_, *saved, workspace), mask = updated, [True] * 3
        return (
            updated,
            aten.batch_norm_backward(x.cos(), x, w, *running, *saved, True, 1, mask, workspace),
            aten._batch_norm_no_update(x, w, w, *running, *options),
            aten._native_batch_norm_legit(x, w, None, *running, True, *options),
            aten._native_batch_norm_legit(x, None, w, True, *options),
            aten._native_batch_norm_legit_no_training(x, w, w, *running, *options),
            aten._native_batch_norm_legit_functional(x, w, w, *running, True, *options),
            aten.native_batch_norm(x * 0, w, w, None, None, True, 0.1, 0),
            running,
        )

    torch.manual_seed(0)
    check_lowered(forms, torch.randn(IMAGE), torch.randn(6))


def test_group_norm_is_accurate_when_the_mean_dwarfs_the_spread():
    x = 1e4 + torch.randn(2, 8, 16, 16, generator=torch.Generator().manual_seed(0))
    got = F.group_norm(x.to("xla"), 2).cpu().double()
    torch.testing.assert_close(got, F.group_norm(x.double(), 2), rtol=0, atol=2e-3)


def test_a_16_bit_input_may_change_after_its_rms_norm():
    def residual(x):
        hidden = x.bfloat16()
        hidden += F.rms_norm(hidden, (4,))
        return hidden

    check_against_eager(Case("residual", residual, [(3, 4)], tolerance=3e-2), "contiguous")


def test_an_empty_batch_gives_zero_gradients():
    def gradients(x, weight):
        weight = weight.clone().requires_grad_()
        results = F.layer_norm(x, (4,), weight), F.group_norm(x, 2, weight)
        return [torch.autograd.grad(each.sum(), weight) for each in results]

    check_lowered(gradients, torch.ones(0, 4), torch.ones(4))


def test_rms_norm_of_an_empty_batch_and_its_second_derivative():
    def gradients(x, weight):
        leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
        found = []
        for creates_graph in (False, True):
            loss = F.rms_norm(leaves[0], (4,), leaves[1]).sin().sum()
            found += torch.autograd.grad(loss, leaves, create_graph=creates_graph)
        return found, torch.autograd.grad(found[2].square().sum(), leaves)

    torch.manual_seed(0)
    for batch in (3, 0):
        x, weight = torch.randn(batch, 4), torch.randn(4)
        got = gradients(x.to("xla"), weight.to("xla"))
        assert_same(got, gradients(x, weight), 1e-4, strides=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_softmax_of_special_values(dtype):
    rows = [[-inf, -inf, -inf], [-inf, nan, -inf], [-inf, 2, -inf], [inf, 0, 1], [1e30, 0, -1e30]]
    check_lowered(
        lambda x: (x.softmax(1), x.log_softmax(1), aten._safe_softmax(x, 1), x[2, 1].softmax(0)),
        torch.tensor(rows, dtype=dtype),
    )


def test_losses_at_their_corners():
    def losses(x, target):
        x = x.clone().requires_grad_()
        functions = (F.binary_cross_entropy, F.smooth_l1_loss, F.huber_loss)
        results = [function(x, target, reduction="none") for function in functions]
        return [(each, *torch.autograd.grad(each.sum(), x)) for each in results]

    check_lowered(losses, torch.tensor([0.0, 0, 1, 1]), torch.tensor([0.0, 1, 0, 1]))


@pytest.mark.parametrize("bad", [-0.1, 1.1, nan])
@pytest.mark.parametrize("position", [0, 1])
def test_binary_cross_entropy_refuses_what_is_no_probability(position, bad):
    def loss(device):
        operands = torch.full((2, 3), 0.5)
        operands[position, 1] = bad
        F.binary_cross_entropy(*operands.to(device)).item()

    check_same_error(loss)


def test_a_pixel_label_out_of_range_raises():
    with pytest.raises(IndexError, match="Target 6 is out of bounds"):
        F.cross_entropy(torch.ones(IMAGE, device="xla"), PIXEL_LABELS.to("xla") + 0).item()


MISTAKES = {
    "narrow-weights": lambda x: F.layer_norm(x, (6,), x[0].bfloat16()),
    "uneven-groups": lambda x: aten.native_group_norm(x, None, None, 2, 6, 1, 4, 1e-5),
    "softmax-of-integers": lambda x: x.long().softmax(0),
    "negative-beta": lambda x: aten.smooth_l1_loss(x, x, 1, -1.0),
    "int32-labels": lambda x: F.nll_loss(x, x[:, 0].int()),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_eagers_error(name):
    check_same_error(lambda device: MISTAKES[name](torch.ones(2, 6, device=device)))
