from functools import partial

import pytest
import torch
import torch.nn.functional as F

from eager_check import LAYOUTS, Case, assert_same, check_against_eager, check_same_error

IMAGE = (3, 6, 9, 8)
LABELS = torch.tensor([0, 4, 2, -100, 4, 1])
MEANS, VARIANCES = torch.linspace(-1, 1, 6), torch.linspace(0.5, 2, 6)


def convolution(name, image, weights, function=F.conv2d, **options):
    channels = weights[0]
    if function is F.conv_transpose2d:
        channels = weights[1] * options.get("groups", 1)
    return Case(f"conv-{name}", partial(function, **options), [image, weights, (channels,)])


def batch_norm(x, weight, bias, means, variances, training=True):
    return F.batch_norm(x, means, variances, weight, bias, training), means, variances


def block(x, first, weight, bias, second):
    inner = F.batch_norm(F.conv2d(x, first, padding=1), None, None, weight, bias, True).relu()
    return (F.conv2d(inner, second) + x).relu().mean((2, 3))


CASES = [
    Case("mm", torch.mm, [(13, 7), (7, 19)]),
    Case("mm-large", torch.mm, [(210, 400), (400, 130)]),
    Case("mm-one-row", torch.mm, [(1, 300), (300, 200)]),
    Case("mm-one-column", torch.mm, [(200, 300), (300, 1)]),
    Case("mm-summed", lambda a, b: (a @ b).sum(), [(13, 7), (7, 19)]),
    Case("bmm", torch.bmm, [(4, 13, 7), (4, 7, 19)]),
    Case("matmul-broadcast", torch.matmul, [(2, 3, 5, 7), (3, 7, 4)]),
    Case("addmm", partial(torch.addmm, beta=0.5, alpha=2), [(19,), (13, 7), (7, 19)]),
    Case("baddbmm", torch.baddbmm, [(4, 1, 19), (4, 13, 7), (4, 7, 19)]),
    Case("linear-gelu", lambda *given: F.gelu(F.linear(*given)), [(4, 5, 7), (24, 7), (24,)]),
    Case("scaled-linear", lambda x, w: F.linear(x.detach().tanh(), w.detach()), [(40, 9), (8, 9)]),
    convolution("3x3", IMAGE, (10, 6, 3, 3), padding=1),
    convolution("1x1", IMAGE, (17, 6, 1, 1)),
    convolution("1x1-strided", IMAGE, (17, 6, 1, 1), stride=2),
    convolution("stem", (2, 3, 23, 21), (16, 3, 7, 7), stride=2, padding=3),
    convolution("one-channel", (5, 1, 12, 12), (10, 1, 5, 5)),
    convolution("uneven", IMAGE, (4, 6, 2, 3), stride=(3, 1), padding=(0, 2), dilation=(2, 1)),
    convolution("wide-padding", IMAGE, (4, 6, 1, 1), padding=2),
    convolution("groups", IMAGE, (16, 3, 3, 3), padding=1, groups=2),
    convolution("narrow-groups", IMAGE, (6, 2, 3, 3), padding=1, groups=3),
    convolution("depthwise", (2, 19, 9, 8), (19, 1, 5, 5), stride=2, padding=2, groups=19),
    convolution("deep", (4, 70, 14, 14), (40, 70, 3, 3), padding=1),
    convolution("1d", (3, 6, 50), (9, 6, 5), F.conv1d, stride=2, padding=1),
    convolution("transposed", IMAGE, (6, 5, 3, 3), F.conv_transpose2d, stride=2, output_padding=1),
    Case("batch-norm", batch_norm, [IMAGE, (6,), (6,), MEANS, VARIANCES]),
    Case("batch-norm-rows", batch_norm, [(40, 6), (6,), (6,), MEANS, VARIANCES]),
    Case(
        "batch-norm-eval",
        partial(batch_norm, training=False),
        [IMAGE, (6,), (6,), MEANS, VARIANCES],
    ),
    Case("batch-norm-bare", lambda x: F.batch_norm(x, None, None, training=True), [(4, 3, 10)]),
    Case(
        "batch-norm-ambiguous",
        lambda x: F.batch_norm(x.transpose(1, 4), None, None, training=True),
        [torch.arange(8.0).square().view(1, 1, 4, 1, 2)],
    ),
    Case("residual-block", block, [IMAGE, (12, 6, 3, 3), (12,), (12,), (6, 12, 1, 1)]),
    Case("layer-norm", lambda x, w, b: F.layer_norm(x, (37,), w, b), [(4, 5, 37), (37,), (37,)]),
    Case("index-select", lambda x, rows: x.index_select(1, rows), [IMAGE, LABELS[:3].repeat(2)]),
    Case("norms", lambda x: (x.detach().norm(), x.detach().norm(1, (1, 3), True)), [IMAGE]),
    Case("arange", lambda x: x * torch.arange(-3, 20, 3, device=x.device), [IMAGE]),
    Case("layer-norm-bare", lambda x: F.layer_norm(x, (9, 8)), [IMAGE]),
    Case("layer-norm-whole", lambda x, w: F.layer_norm(x, (700,), w), [(700,), (700,)]),
    Case("max-pool", partial(F.max_pool2d, kernel_size=2, return_indices=True), [IMAGE]),
    Case("max-pool-overlap", lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), [(2, 19, 10, 9)]),
    Case("max-pool-ties", lambda x: F.max_pool2d(x.floor() + x - x, 3, 1, dilation=2), [IMAGE]),
    Case("average-pool", lambda x: F.avg_pool2d(x, 2), [IMAGE]),
    Case("average-pool-overhang", lambda x: F.avg_pool2d(x, 3, 2, 1, True), [IMAGE]),
    Case("average-pool-inside", lambda x: F.avg_pool2d(x, 3, 2, 1, False, False), [IMAGE]),
    Case("adaptive-pool", lambda x: F.adaptive_avg_pool2d(x, (3, 2)), [IMAGE]),
    Case("adaptive-pool-uneven", lambda x: F.adaptive_avg_pool2d(x, (4, 11)), [IMAGE]),
    Case("nearest", partial(F.interpolate, scale_factor=2), [IMAGE]),
    Case("nearest-uneven", partial(F.interpolate, size=(31, 5)), [IMAGE]),
    Case("nearest-by-odd-scale", partial(F.interpolate, scale_factor=2.05), [IMAGE], native=False),
    Case("bilinear", partial(F.interpolate, size=(20, 5), mode="bilinear"), [IMAGE]),
    Case(
        "bilinear-corners",
        partial(F.interpolate, size=(1, 21), mode="bilinear", align_corners=True),
        [IMAGE],
    ),
    Case("global-pool", lambda x: F.adaptive_avg_pool2d(x, 1), [IMAGE]),
    Case("sum", torch.sum, [(301, 257)]),
    Case(
        "sum-axes", lambda x: (x.sum(0), x.sum((1, 3), True), x.mean(-1), x.mean((0, 2))), [IMAGE]
    ),
    Case("sum-tall", lambda x: (x.sum(0), x.sum(1)), [(9000, 10)]),
    Case("sum-wide", lambda x: (x.sum(0), x.sum(1)), [(5, 20000)]),
    Case("softmax", lambda x: x.softmax(-1), [(4, 5, 37)], values=(-50, 50)),
    Case("log-softmax-channels", lambda x: x.log_softmax(1), [IMAGE]),
    Case("cross-entropy", F.cross_entropy, [(6, 5), LABELS]),
    Case("cross-entropy-weights", F.cross_entropy, [(6, 5), LABELS, torch.arange(1.0, 6)]),
    Case("cross-entropy-each", partial(F.cross_entropy, reduction="none"), [(6, 5), LABELS]),
    Case("cross-entropy-sum", partial(F.cross_entropy, reduction="sum"), [(6, 5), LABELS]),
    Case("cross-entropy-all-ignored", F.cross_entropy, [(1, 5), torch.tensor([-100])]),
    Case("mse", F.mse_loss, [(6, 5), (6, 5)]),
    Case("embedding", lambda w, i: F.embedding(i, w, 4), [(7, 19), LABELS.clamp(min=0).view(2, 3)]),
    Case("cat", lambda a, b: torch.cat([a, b, a], 1), [IMAGE, (3, 2, 9, 8)]),
    Case("stack", lambda a, b: torch.stack([a, b], -1), [(4, 5), (4, 5)]),
    Case("pad", lambda x: F.pad(x, (1, 2, 0, 3), value=0.5), [IMAGE]),
    Case("slices", lambda x: x[1:, 2:5, ::3] * x[0, :3, 1, None], [IMAGE]),
]

ATEN_CASES = [
    Case("cumsum", lambda x: x.cumsum(1), [IMAGE]),
    Case("sort", lambda x: tuple(x.sort(-1)), [(5, 9)]),
    Case("argmax", lambda x: x.argmax(1), [IMAGE]),
    Case("index", lambda x, i: x[i, 1:], [(5, 9), torch.tensor([4, 0, 4])]),
    Case("index-on-host", lambda x: x[torch.tensor([4, 0, 4])], [(5, 9)]),
    Case("mask", lambda x: x[x > 0], [(5, 9)]),
    Case("scatter", lambda x, i: x.clone().scatter_(0, i, 2.0), [(5,), torch.tensor([1, 3])]),
    Case("arange-from-zero", lambda x: x + torch.arange(9, device=x.device), [(5, 9)]),
    Case("group-norm", lambda x, w, b: F.group_norm(x, 2, w, b), [IMAGE, (6,), (6,)]),
    Case("upsample", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), [IMAGE]),
    Case("conv-3d", F.conv3d, [(1, 2, 4, 5, 6), (3, 2, 2, 2, 2)]),
    Case("attention", partial(F.scaled_dot_product_attention, is_causal=True), [IMAGE] * 3),
    Case("attention-mask", F.scaled_dot_product_attention, [*[IMAGE] * 3, torch.eye(9) == 0]),
    Case("doubles", lambda a, b: (a.double() @ b.double()).tanh(), [(3, 4), (4, 5)]),
    Case(
        "doubles-batch-norm",
        lambda *given: batch_norm(*(each.double() for each in given)),
        [IMAGE, (6,), (6,), MEANS, VARIANCES],
    ),
    Case("empty", lambda x: (x[:0] * 2).sum(0), [(5, 9)]),
]
for each in ATEN_CASES:
    each.native = False


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES + ATEN_CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


def test_batch_norm_is_accurate_when_the_mean_dwarfs_the_spread(device):
    x = (1e4 + torch.randn(64, 8, 16, 16)).contiguous(memory_format=torch.channels_last)
    want = F.batch_norm(x.double(), None, None, training=True)
    got = F.batch_norm(x.to(device), None, None, training=True)
    # The mean itself is rounded to float32, which is 1e-3 apart there.
    torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=1e-3)


def test_a_long_sum_does_not_drift(device):
    assert torch.full((1 << 25,), 0.1, device=device).sum().item() == pytest.approx(
        0.1 * 2**25, 1e-6
    )


MISTAKES = {
    "pool-stride-beyond-int32": lambda ones: F.max_pool2d(ones(1, 1, 4, 4), 2, stride=2**40),
    "mm": lambda ones: ones(2, 3) @ ones(4, 5),
    "add": lambda ones: ones(2, 3) + ones(4),
    "conv-channels": lambda ones: F.conv2d(ones(1, 3, 5, 5), ones(2, 4, 3, 3)),
    "conv-size": lambda ones: F.conv2d(ones(1, 3, 2, 2), ones(2, 3, 3, 3)),
    "cat": lambda ones: torch.cat([ones(2, 3), ones(2, 4)]),
    "sum-axis": lambda ones: ones(2, 3).sum(2),
    "float-into-integers": lambda ones: ones(3).long().mul_(0.5),
    "write-to-expanded": lambda ones: ones(1).expand(3).add_(1),
    "dtypes": lambda ones: ones(2, 2) @ ones(2, 2).double(),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_eagers_error_at_the_call(name):
    check_same_error(lambda device: MISTAKES[name](partial(torch.ones, device=device)))


def test_batch_norm_gradient_does_not_depend_on_ambiguous_strides():
    """Eager's does, wrongly, so the reference is eager's for a contiguous input."""
    values, slopes = torch.randn(1, 1, 4, 1, 2), torch.randn(1, 2, 4, 1, 1)

    def gradient(device, arrange):
        x = values.to(device, copy=True).requires_grad_()
        y = F.batch_norm(arrange(x.transpose(1, 4)), None, None, training=True)
        return torch.autograd.grad(y, x, slopes.to(device))

    want = gradient("cpu", torch.Tensor.contiguous)
    assert_same(gradient("xla", lambda x: x), want, strides=False)
