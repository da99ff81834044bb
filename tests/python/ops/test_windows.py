"""Pools, resizing, sampling, patches, distances and FFTs."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_xla.debug.metrics as met
from eager_check import Case, assert_same, check_against_eager, check_same_error

SIGNAL, IMAGE, VOLUME = (2, 3, 11), (2, 5, 7, 6), (2, 3, 5, 6, 4)
BYTES = torch.randint(256, IMAGE, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
EXTREMES = torch.tensor(
    [[[-torch.inf] * 2 + [torch.nan, 1, 2, 2], [-torch.inf] * 2 + [torch.nan] * 4]]
)


def on_doubles(function):
    return lambda x: function(x.double())


def resize(name, shape, mode, **options):
    return Case(f"resize-{name}", partial(F.interpolate, mode=mode, **options), [shape])


def grid_sample(mode, padding, corners):
    function = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners)
    return Case(f"grid-{mode}-{padding}", function, [IMAGE, (2, 3, 4, 2)], values=(-2, 2))


def spectral(x):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    return torch.fft.irfft2(spectrum * (1 + 1j), s=x.shape[-2:])


max_pool2d = partial(F.max_pool2d, return_indices=True)

CASES = [
    Case("max-1d", partial(F.max_pool1d, kernel_size=3, stride=2, return_indices=True), [SIGNAL]),
    Case("max-3d", lambda x: F.max_pool3d(x, 3, 2, 1, 1, True, True), [VOLUME]),
    Case("max-3d-one-sample", lambda x: F.max_pool3d(x[0], 2, 1), [VOLUME]),
    Case("max-f64", on_doubles(partial(max_pool2d, kernel_size=3, stride=1)), [IMAGE]),
    Case("max-of-least-integers", lambda x: max_pool2d((x * 0).char() - 128, 3, 2, 1), [BYTES]),
    Case("max-extremes", lambda x: (max_pool2d(x, 2), max_pool2d(x.double(), 2)), [EXTREMES]),
    Case("average-1d", lambda x: F.avg_pool1d(x, 4, 3, 2, True, False), [SIGNAL]),
    Case("average-3d", lambda x: F.avg_pool3d(x, 3, 2, 1, True), [VOLUME]),
    Case("average-divisor", on_doubles(lambda x: F.avg_pool2d(x, 2, divisor_override=3)), [IMAGE]),
    Case("average-truncates", lambda x: F.avg_pool2d(x.long() - 128, 3, 2, 1), [BYTES]),
    Case("adaptive-1d", lambda x: F.adaptive_avg_pool1d(x, 4), [SIGNAL]),
    Case("adaptive-3d", lambda x: F.adaptive_avg_pool3d(x, (2, 7, 3)), [VOLUME]),
    Case("adaptive-f64", on_doubles(lambda x: F.adaptive_avg_pool2d(x, (3, 4))), [IMAGE]),
    resize("linear", SIGNAL, "linear", scale_factor=1.7),
    resize("trilinear", VOLUME, "trilinear", size=(7, 3, 4), align_corners=True),
    resize("nearest-exact", IMAGE, "nearest-exact", size=(9, 4)),
    # Eager's two kernels differ on this scale, and it chooses between them by size and by layout.
    resize("small-by-odd-scale", IMAGE, "nearest", scale_factor=2.05),
    resize("large-by-odd-scale", (1, 4, 40, 40), "nearest", scale_factor=2.02),
    resize("bytes", BYTES, "bilinear", size=(11, 4)),
    resize("bytes-by-corners", BYTES, "bilinear", size=(5, 13), align_corners=True),
    Case(
        "resize-one-picture",
        lambda x: F.interpolate(x[0].permute(2, 0, 1)[None], 9, mode="bilinear"),
        [BYTES],
    ),
    grid_sample("bilinear", "zeros", False),
    grid_sample("bilinear", "reflection", True),
    grid_sample("nearest", "border", False),
    grid_sample("bicubic", "reflection", False),
    Case("unfold", lambda x: F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), [IMAGE]),
    Case("fold-one-sample", lambda x: F.fold(x, (4, 3), 2), [(8, 6)]),
    *(
        Case(f"cdist-{p}", partial(torch.cdist, p=p), [(2, 1, 3, 4), (2, 5, 4)])
        for p in (0, 1, 1.5, torch.inf)
    ),
    Case("pdist", torch.pdist, [(5, 3)]),
    Case("fft-spectral", spectral, [(2, 6, 5)]),
    Case(
        "fft-any-axes", lambda x: torch.view_as_real(torch.fft.fftn(x, dim=(3, 0, 4, 1))), [VOLUME]
    ),
    Case("fft-hermitian", on_doubles(lambda x: torch.fft.hfft(x, 7, 0, "forward")), [(4, 3)]),
]


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_images_need_no_fallback(device, dtype):
    x = torch.randint(8, (2, 3, 4, 4)).to(dtype)

    def results(x):
        x = x.requires_grad_()
        pools = [F.max_pool2d(x, 2), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 2)]
        output = F.interpolate(sum(pools), scale_factor=2)
        return output, torch.autograd.grad(output, x, output)

    met.clear_counters()
    got = results(x.to(device))
    assert met.executed_fallback_ops() == []
    assert_same(got, results(x), tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_max_pools_gradient_skips_indices_that_are_out_of_range(device, dtype):
    indices = torch.tensor([-1, 3, 99]).view(1, 1, 1, 3).to(device)
    x = torch.zeros(1, 1, 1, 6, dtype=dtype, device=device)
    got = torch.ops.aten.max_pool3d_with_indices_backward(
        torch.ones_like(indices, dtype=dtype), x, [1, 1, 2], [], 0, 1, False, indices
    )
    assert got.flatten().tolist() == [0, 0, 0, 1, 0, 0]


MISTAKES = {
    "pool-padding": lambda ones: F.max_pool3d(ones(1, 4, 4, 4), 2, padding=2),
    "window-beyond-volume": lambda ones: F.avg_pool3d(ones(1, 2, 4, 4), 3, padding=1),
    "average-of-int32": lambda ones: F.avg_pool2d(ones(1, 4, 4).int(), 2),
    "divisor-0": lambda ones: F.avg_pool2d(ones(1, 4, 4), 2, divisor_override=0),
    "linear-bytes": lambda ones: F.interpolate(ones(1, 1, 4).byte(), 6, mode="linear"),
    "grid-batch": lambda ones: F.grid_sample(
        ones(1, 1, 2, 2), ones(2, 1, 1, 2), align_corners=True
    ),
    "fold-count": lambda ones: F.fold(ones(1, 4, 5), 3, 2),
    "cdist-columns": lambda ones: torch.cdist(ones(2, 3), ones(2, 4)),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_eagers_error_at_the_call(name):
    check_same_error(lambda device: MISTAKES[name](partial(torch.ones, device=device)))
