"""Estimates a model's work before its first call, from its layers and the size of its input.

Counting a call on the host is more exact, but dropout draws other masks there. A run that resumes
from a checkpoint would then begin on another side than the one that it continues.
"""

import math

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.pooling import _AdaptiveAvgPoolNd, _AvgPoolNd, _MaxPoolNd

from markstep._run.work import Work, optimizers, size_of

_USUAL_BATCH_SIZE = 32


def estimate(module: nn.Module, inputs: list[Tensor]) -> Work:
    """Supposes that the layers run once each, in the order of their definition."""
    # Before it builds an optimizer, a script may try its model on one sample. The graph of that
    # call often lives on and holds the parameters, so they move now or never.
    is_trial = not optimizers
    work = Work.begin(module, size_of(inputs), expects_optimizer=is_trial)
    largest = max(inputs, key=lambda each: size_of([each]), default=None)
    if type(largest) is not Tensor or largest.is_nested or largest.dim() == 0:
        return work
    scale = max(_USUAL_BATCH_SIZE / max(len(largest), 1), 1) if is_trial else 1
    # A layer's output has `width` features at each position, such as a pixel or a token.
    positions, width, is_image = float(largest.numel()), 1, False
    widths: set[int] = set()
    for layer in module.modules():
        if features := _features(layer):
            taken, given = features
            if not widths:
                positions /= max(taken, 1)
            elif isinstance(layer, nn.Embedding):
                continue  # It reads another part of the input.
            elif isinstance(layer, nn.Linear) and (is_image or taken not in widths):
                positions = min(positions, len(largest))  # Its input was flattened or pooled.
            width, is_image = given, isinstance(layer, _ConvNd)
            widths |= {taken, given}
        if isinstance(layer, _AdaptiveAvgPoolNd):
            positions = len(largest)
        positions /= _shrinking(layer, largest.dim() - 2)
        work.add_layer(layer, int(positions * width * scale))
    return work


def _features(layer: nn.Module) -> tuple[int, int] | None:
    """Returns how many features the layer takes, and how many it gives."""
    if isinstance(layer, _ConvNd):
        return layer.in_channels, layer.out_channels
    if isinstance(layer, nn.Linear):
        return layer.in_features, layer.out_features
    if isinstance(layer, nn.Embedding):
        return 1, layer.embedding_dim
    if isinstance(layer, nn.RNNBase):
        return layer.input_size, layer.hidden_size * (1 + layer.bidirectional)
    if isinstance(layer, nn.MultiheadAttention):
        return layer.embed_dim, layer.embed_dim
    return None


def _shrinking(layer: nn.Module, axes: int) -> float:
    """Returns how many of the input's positions there are for each of the output's."""
    if not isinstance(layer, _ConvNd | _MaxPoolNd | _AvgPoolNd):
        return 1
    stride = layer.stride
    step = math.prod(stride) if isinstance(stride, tuple | list) else stride ** max(axes, 1)  # type: ignore[operator, unused-ignore]
    step = max(float(step), 1)
    return 1 / step if getattr(layer, "transposed", False) else step
