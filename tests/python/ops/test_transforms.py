"""Each op that the bridge takes over from PyTorch's composites, under each of PyTorch's transforms.

A transform must see through our kernels. One that does not drops a gradient or records a constant.
"""

import contextlib
import functools
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._serialization import load, save
from torch.jit._trace import trace
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import torch_xla.debug.metrics as met
from eager_check import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPE = (2, 4, 5, 8)
attend = F.scaled_dot_product_attention


class Layer(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, x):
        return self.function(x) if self.inner is None else self.function(self.inner, x)


def padded(layer, x):
    return layer(x[0, :, :3])[0]


def packed(layer, x):
    sequences = pack_padded_sequence(x.flatten(1, 2), [20, 7], batch_first=True)
    return pad_packed_sequence(layer(sequences)[0])[0]


def causal_mask(x):
    positions = torch.arange(5, device=x.device)
    return positions[:, None] >= positions


LAYERS = {
    "conv": lambda: nn.Conv2d(4, 6, 3, padding=1, groups=2),
    "conv-transposed": lambda: Layer(lambda c, x: c(x[0]), nn.ConvTranspose1d(5, 3, 2, stride=2)),
    "group-norm": lambda: Layer(lambda n, x: n(x.permute(0, 3, 1, 2)), nn.GroupNorm(2, 8)),
    "attention": lambda: Layer(lambda x: attend(x, x.cos(), x.sin(), causal_mask(x))),
    "attention-3d": lambda: Layer(lambda x: attend(x[0], x[1], x[1], is_causal=True)),
    # This chance drops nothing, and still takes the way of dropout.
    "attention-dropout": lambda: Layer(lambda x: attend(x, x.cos(), x, dropout_p=1e-9)),
    "lstm": lambda: Layer(padded, nn.LSTM(8, 3, 2, bidirectional=True, batch_first=True)),
    "gru": lambda: Layer(padded, nn.GRU(8, 3, bias=False)),
    "packed-lstm": lambda: Layer(packed, nn.LSTM(8, 3)),
}


def loss_of(layer):
    return lambda x: layer(x).sin().sum()


def with_gradients(function, layer, x):
    result = function(x.requires_grad_())
    return result, torch.autograd.grad(result.sin().sum(), [x, *layer.parameters()])


def traced(layer, x):
    module, file = trace(layer, torch.zeros_like(x), check_trace=False), io.BytesIO()
    save(module, file)
    file.seek(0)
    loaded = load(file, map_location="cpu").to(x.device)
    # TorchScript optimizes a graph after its first calls.
    return [with_gradients(module, layer, x) for _ in range(3)], loaded(x)


def traced_without_gradients(layer, x):
    with torch.no_grad():
        return trace(layer, torch.zeros_like(x), check_trace=False)(x)


def batched(function, x):
    return torch.vmap(function, randomness="different")(torch.stack([x, 2 * x, -x]))


def gradients_for_each_sample(layer, x):
    def loss(weights, sample):
        return torch.func.functional_call(layer, weights, sample).sin().sum()

    weights = {name: each.detach() for name, each in layer.named_parameters()}
    return batched(functools.partial(torch.func.grad(loss, (0, 1)), weights), x)


def batched_backward(layer, x):
    result = layer(x.requires_grad_())
    weights = torch.stack([result.detach().cos(), torch.ones_like(result)])
    return torch.autograd.grad(result, x, weights, is_grads_batched=True)


def dual_numbers(layer, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))))


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


def under_a_mode(layer, x):
    with Watching():
        return with_gradients(layer, layer, x)


def backward_under_a_mode(layer, x):
    loss = loss_of(layer)(x.requires_grad_())
    with Watching():
        return torch.autograd.grad(loss, [x, *layer.parameters()])


def recorded_by_a_mode(layer, x):
    return make_fx(lambda given: with_gradients(layer, layer, given))(torch.zeros_like(x))(x)


def checkpointed(layer, x, **options):
    function = functools.partial(checkpoint.checkpoint, layer, use_reentrant=False, **options)
    return with_gradients(function, layer, x)


def checkpointed_selectively(layer, x):
    aten = torch.ops.aten
    saved = [aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default]
    saved.append(aten._scaled_dot_product_flash_attention_for_cpu.default)
    contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, saved)
    return checkpointed(layer, x, context_fn=contexts)


def in_a_subclass(layer, x):
    result = layer(TwoTensor(x, 2 * x))
    return result.a, result.b


def in_inference_mode(layer, x):
    with torch.inference_mode():
        return layer(x)


TRANSFORMS = {
    "trace": traced,
    "trace-no-grad": traced_without_gradients,
    "vmap": batched,
    "grad": lambda layer, x: torch.func.grad(loss_of(layer))(x),
    "vmap-grad": gradients_for_each_sample,
    "batched-backward": batched_backward,
    "jvp": lambda layer, x: torch.func.jvp(layer, (x,), (x.cos(),)),
    "dual": dual_numbers,
    "functionalize": lambda layer, x: torch.func.functionalize(layer)(x),
    "mode": under_a_mode,
    "backward-mode": backward_under_a_mode,
    "make-fx": recorded_by_a_mode,
    "checkpoint": checkpointed,
    "selective-checkpoint": checkpointed_selectively,
    "subclass": in_a_subclass,
    "inference": in_inference_mode,
}

# Eager raises for these, so they have no answer to compare with.
REFUSED_BY_EAGER = {
    "attention": ("jvp", "dual"),
    "attention-3d": ("jvp", "dual"),
    "lstm": ("vmap",),
    "gru": ("vmap", "vmap-grad"),
    "packed-lstm": (
        *("vmap", "grad", "vmap-grad", "jvp", "dual"),
        *("make-fx", "selective-checkpoint", "subclass"),
    ),
}
# Eager's GRU changes its gates in place, unseen, and is wrong under these. Here they have
# equivalents.
EQUIVALENTS = {
    "selective-checkpoint": checkpointed,
    "subclass": lambda layer, x: (layer(x), layer(2 * x)),
}

PAIRS = [
    (layer, transform)
    for layer in LAYERS
    for transform in TRANSFORMS
    if transform not in REFUSED_BY_EAGER.get(layer, ())
]


@pytest.mark.parametrize(("layer", "transform"), PAIRS)
def test_gives_eagers_results(layer, transform):
    def run(function, device):
        torch.manual_seed(0)
        return function(LAYERS[layer]().to(device), torch.randn(SHAPE).to(device))

    # oneDNN's LSTM has no forward mode.
    with torch.backends.mkldnn.flags(enabled=transform not in ("jvp", "dual")):
        want = run(EQUIVALENTS.get(transform, TRANSFORMS[transform]), "cpu")
    assert_same(run(TRANSFORMS[transform], "xla"), want, 1e-4, strides=False)


@pytest.mark.parametrize("transform", ["mode", "make-fx", "selective-checkpoint", "subclass"])
def test_group_norm_keeps_an_image_channels_last(transform):
    def run(device):
        torch.manual_seed(0)
        layer, x = LAYERS["group-norm"]().to(device), torch.randn(SHAPE).to(device)
        return TRANSFORMS[transform](layer, x)[0]

    assert_same(run("xla"), run("cpu"), 1e-4)


def test_a_traced_convolution_runs_on_our_kernels(device):
    x = torch.randn(SHAPE).to(device)
    module = trace(LAYERS["conv"]().to(device), x)
    met.clear_counters()
    module(x).sum().backward()
    assert met.counter_value("xla::convolution") == 1
    assert met.executed_fallback_ops() == []


@pytest.mark.parametrize("transform", ["mode", "checkpoint", "selective-checkpoint", "grad"])
@pytest.mark.parametrize("kind", ["attention", "lstm"])
def test_dropout_draws_the_same_under_a_transform(kind, transform, device):
    """Otherwise a checkpoint would recompute with other numbers when a mode has begun since."""
    layer = {
        "attention": Layer(lambda x: attend(x, x, x, dropout_p=0.5)),
        "lstm": Layer(padded, nn.LSTM(8, 3, 2, dropout=0.5)),
    }[kind].to(device)
    x = torch.randn(SHAPE).to(device)
    torch.manual_seed(1)
    _, (want, *_) = with_gradients(layer, layer, x.clone())
    torch.manual_seed(1)
    got = TRANSFORMS[transform](layer, x)
    assert_same(got if transform == "grad" else got[1][0], want.cpu(), 1e-4, strides=False)


@pytest.mark.parametrize(
    "watched", [["forward"], ["backward"], ["forward", "backward"]], ids="+".join
)
@pytest.mark.parametrize("kind", ["attention", "masked", "bfloat16", "lstm", "gru", "packed-lstm"])
def test_a_mode_may_cover_either_run_of_a_checkpoint(kind, watched, device):
    layers = LAYERS | {
        "attention": lambda: Layer(lambda x: attend(x, x.cos(), x, dropout_p=0.5)),
        "masked": lambda: Layer(lambda x: attend(x, x.cos(), x, causal_mask(x), dropout_p=0.5)),
        "bfloat16": lambda: Layer(lambda x: attend(*[x.bfloat16()] * 3).float()),
    }
    torch.manual_seed(0)
    layer, x = layers[kind]().to(device), torch.randn(SHAPE).to(device)
    torch.manual_seed(1)
    want, want_gradients = with_gradients(layer, layer, x)

    def during(run):
        return Watching() if run in watched else contextlib.nullcontext()

    torch.manual_seed(1)
    with during("forward"):
        result = checkpoint.checkpoint(layer, x, use_reentrant=False)
    with during("backward"):
        gradients = torch.autograd.grad(result.sin().sum(), [x, *layer.parameters()])
    for got, wanted in zip((result, *gradients), (want, *want_gradients), strict=True):
        assert_same(got, wanted.cpu(), 1e-4, strides=False)


@pytest.mark.parametrize("kind", ["attention-dropout", "gru"])
def test_a_mode_sees_the_products_inside_a_checkpoint(kind):
    def flops(device):
        layer, x = LAYERS[kind]().to(device), torch.ones(SHAPE, device=device, requires_grad=True)
        with FlopCounterMode(display=False) as counter:
            checkpoint.checkpoint(layer, x, use_reentrant=False)
        return counter.get_total_flops()

    assert flops("xla") == flops("cpu") > 0
