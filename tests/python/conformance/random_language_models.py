"""Trains drawn transformers on padded batches, and compares every tensor with eager's.

A model draws its attention, norms, adapters, masks, loss and precision, and what the script holds
on to. Some runs plant NaN, infinity or 1e30 in a row that cannot affect the loss, or in a weight.

    python random_language_models.py --seed 0 --count 200
"""

import argparse
import copy
import math
import os
import sys
import traceback
from dataclasses import dataclass
from unittest import mock

import torch
import torch.nn.functional as F
from kernel_problems import Dice
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_xla

IGNORED, STEPS = -100, 3
SKIPPING_PASSES = "output_layer,key_heads,skip_rows,linear,scales"
PRECISIONS = {"float32": None, "autocast": torch.bfloat16, "bfloat16": None, "half": torch.half}
LOSSES = ["ignore_index", "times mask", "gather", "indexed", "shifted", "smoothed", "weighted"]
LOSSES += ["linear_cross_entropy", "squared", "first token", "mean pool"]


@dataclass
class Design:
    batch: int = 4
    length: int = 64
    heads: int = 3
    head_width: int = 32
    classes: int = 4100
    attention: str = "fused"
    hiding: str = "boolean"
    is_causal: bool = True
    padding: str = "right"
    norm: str = "rms"
    activation: str = "swiglu"
    has_bias: bool = False
    rank: int = 0
    loss: str = "ignore_index"
    precision: str = "float32"
    held: str = "nothing"
    checkpoints: bool = False
    planted: float | None = None
    planted_in: str = "row"
    trains_head: bool = True
    repeats_keys: bool = False
    microbatches: int = 0

    @classmethod
    def draw(cls, dice):
        design = cls(
            batch=dice.randint(3, 5),
            length=dice.choice([47, 64, 65, 96, 131]),
            heads=dice.randint(2, 4),
            head_width=dice.choice([24, 32, 33]),
            classes=dice.choice([37, 600, 4099, 6000]),
            attention=dice.choice(["fused", "fused", "added", "filled"]),
            hiding=dice.choice(["boolean", "infinite", "lowest", "none"]),
            is_causal=dice.chance(0.5),
            padding=dice.choice(["right", "right", "left", "holes"]),
            norm=dice.choice(["rms", "rms", "layer", "layer", "unit", "unguarded"]),
            activation=dice.choice(["swiglu", "gelu", "relu", "exp"]),
            has_bias=dice.chance(0.5),
            rank=dice.choice([0, 0, 5, 8]),
            loss=dice.choice(LOSSES),
            precision=dice.choice(["float32"] * 3 + list(PRECISIONS)),
            held=dice.choice(["nothing"] * 4 + ["logits", "hook", "read"]),
            checkpoints=dice.chance(0.2),
            planted=dice.choice([None] * 4 + [math.nan, math.inf, 1e30]),
            planted_in=dice.choice(["row", "row", "row", "weight"]),
            trains_head=dice.chance(0.5),
            repeats_keys=dice.chance(0.4),
            microbatches=dice.choice([0, 2, 5]),
        )
        if design.planted == 1e30:
            design.planted_in = "row"
        # How far back `is_causal` spreads a NaN depends on the block sizes of eager's kernel.
        if design.planted is not None and design.hiding == "none":
            design.hiding = "boolean"
        return design


class Adapted(nn.Linear):
    def __init__(self, design, before, after):
        super().__init__(before, after, bias=design.has_bias)
        self.adapter = design.rank and nn.Sequential(
            nn.Linear(before, design.rank, bias=False), nn.Linear(design.rank, after, bias=False)
        )
        self.weight.requires_grad_(not design.rank)

    def forward(self, x):
        result = super().forward(x)
        return result + self.adapter(x) * 0.5 if self.adapter else result


class Norm(nn.LayerNorm):
    def __init__(self, design, width):
        super().__init__(width)
        self.kind = design.norm

    def forward(self, x):
        if self.kind == "layer":
            return super().forward(x)
        wide = x.to(torch.promote_types(x.dtype, torch.float))
        if self.kind == "unit":
            scaled = F.normalize(wide, dim=-1) * 8
        else:
            # With no epsilon, a row of zeros would give NaN.
            mean_square = wide.square().mean(-1, keepdim=True)
            scaled = wide * (mean_square + 1e-6 if self.kind == "rms" else mean_square).rsqrt()
        return self.weight * scaled.to(x.dtype)


class Block(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.design = design
        self.first_norm, self.second_norm = Norm(design, width), Norm(design, width)
        self.qkv, self.merge = Adapted(design, width, 3 * width), Adapted(design, width, width)
        self.up, self.down = Adapted(design, width, 4 * width), Adapted(design, 2 * width, width)

    def attend(self, query, key, value, is_real):
        design, length = self.design, query.shape[2]
        if design.repeats_keys:
            group = 3 if design.heads == 3 else 2
            key, value = (
                each[:, ::group, None].expand(-1, -1, group, -1, -1).flatten(1, 2)
                for each in (key, value)
            )
        if design.attention == "fused" and design.hiding == "none":
            return F.scaled_dot_product_attention(query, key, value, is_causal=design.is_causal)
        sees = torch.ones(length, length, dtype=torch.bool, device=query.device)
        sees = sees.tril() if design.is_causal else sees
        if design.hiding != "none":
            sees = sees & is_real[:, None, None]
        lowest = torch.finfo(query.dtype).min
        if design.attention == "fused" and design.hiding == "boolean":
            return F.scaled_dot_product_attention(query, key, value, sees)
        low = -math.inf if design.hiding == "infinite" else lowest
        added = query.new_zeros(()).expand(sees.shape).masked_fill(~sees, low)
        if design.attention == "fused":
            return F.scaled_dot_product_attention(query, key, value, added)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        scores = scores + added if design.attention == "added" else scores.masked_fill(~sees, low)
        return scores.softmax(-1).to(value.dtype) @ value

    def forward(self, x, is_real):
        qkv = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.design.heads, -1))
        mixed = self.attend(*qkv.permute(2, 0, 3, 1, 4), is_real)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        gate, up = self.up(self.second_norm(x)).chunk(2, -1)
        activations = {
            "swiglu": lambda: F.silu(gate) * up,
            "gelu": lambda: F.gelu(gate + up),
            "relu": lambda: F.relu(gate) * up.tanh(),
            "exp": lambda: (gate / 4).exp() * up,
        }
        return x + self.down(activations[self.design.activation]())


class LanguageModel(nn.Module):
    def __init__(self, design):
        super().__init__()
        self.design, width = design, design.heads * design.head_width
        self.blocks = nn.ModuleList(Block(design, width) for _ in range(2))
        self.norm, self.head = (
            Norm(design, width),
            nn.Linear(width, design.classes, design.has_bias),
        )
        self.head.requires_grad_(design.trains_head)
        self.register_buffer("class_weights", torch.rand(design.classes) + 0.5)

    def forward(self, x, is_real, labels):
        """Returns the loss and the logits."""
        for block in self.blocks:
            if self.design.checkpoints:
                x = checkpoint(block, x, is_real, use_reentrant=False)
            else:
                x = block(x, is_real)
        x, kind = self.norm(x), self.design.loss
        counts, classes = labels != IGNORED, labels.clamp(min=0)
        if kind == "linear_cross_entropy" and hasattr(F, kind):
            return F.linear_cross_entropy(x.flatten(0, 1), self.head.weight, labels.flatten()), x
        if kind == "first token":
            x, labels = x[:, :1], classes[:, -1:]
        if kind == "mean pool":
            shares = is_real[..., None].to(x.dtype)
            x, labels = (x * shares).sum(1, keepdim=True) / shares.sum(1, True), classes[:, -1:]
        logits = self.head(x)
        wide = logits.to(torch.promote_types(logits.dtype, torch.float))

        def cross_entropy(scores, targets, **options):
            return F.cross_entropy(scores.flatten(0, 1), targets.flatten(), **options)

        def each():
            return cross_entropy(wide, classes, reduction="none").view_as(labels)

        losses = {
            "times mask": lambda: (each() * counts).sum() / counts.sum(),
            "squared": lambda: (each().square() * counts).sum() / 99,
            "gather": lambda: (
                -(wide.log_softmax(-1).gather(-1, classes[..., None])[..., 0] * counts).mean()
            ),
            "indexed": lambda: F.cross_entropy(wide[counts], labels[counts]),
            "shifted": lambda: cross_entropy(wide[:, :-1], labels[:, 1:]),
            "smoothed": lambda: cross_entropy(wide, labels, label_smoothing=0.1),
            "weighted": lambda: (
                cross_entropy(wide, labels, weight=self.class_weights.to(wide), reduction="sum")
                / 99
            ),
        }
        return losses.get(kind, lambda: cross_entropy(wide, labels))(), logits


def draw_batch(design, generator):
    shape = design.batch, design.length
    x = torch.randn(*shape, design.heads * design.head_width, generator=generator)
    lengths = torch.randint(8, design.length, (design.batch, 1), generator=generator)
    is_real = torch.arange(design.length) < lengths
    if design.padding == "left":
        is_real = is_real.flip(1)
    if design.padding == "holes":
        is_real = is_real[:, torch.randperm(design.length, generator=generator)]
    labels = torch.randint(design.classes, shape, generator=generator)
    labels[~is_real | (is_real.cumsum(1) < lengths // 2)] = IGNORED
    if design.planted is not None and design.planted_in == "row":
        x[0, (~is_real[0]).nonzero()[-1], 3] = design.planted
    return x.bfloat16().float(), is_real, labels


def train(model, device, dtype, autocast):
    """Returns each step's tensors by name. The weights stay, so that errors do not compound."""
    design, generator, found = model.design, torch.Generator().manual_seed(1), {}
    model = copy.deepcopy(model).to(device, dtype)
    if design.held == "hook":
        model.blocks[0].down.register_forward_hook(lambda *given: found.update(hook=given[-1]))
    for step in range(STEPS):
        x, is_real, labels = (each.to(device) for each in draw_batch(design, generator))
        x = x.to(dtype).requires_grad_()
        model.zero_grad()
        with torch.autocast(device, autocast or torch.bfloat16, enabled=autocast is not None):
            loss, logits = model(x, is_real, labels)
        if design.held == "logits":
            found[f"logits {step}"] = logits
        del logits
        if design.held == "read":
            loss.item()
        loss.backward()
        if device == "xla":
            torch_xla.sync()
        gradients = {name: each.grad for name, each in model.named_parameters()}
        for name, tensor in (gradients | {"loss": loss, "x": x.grad}).items():
            if tensor is not None:
                found[f"{name} {step}"] = tensor
    return {name: each.detach().cpu().double() for name, each in found.items()}


def build(design):
    torch.manual_seed(0)
    model = LanguageModel(design).bfloat16().float()
    if design.planted is not None and design.planted_in == "weight":
        model.blocks[1].up.weight.data[-1, 5] = design.planted
    return model


def compare(name, got, eager, exact, is_16_bit):
    """We may be as far from float64 as a few times eager's own error."""
    # An overflow that eager's float32 sums have and float64 has not is no part of its answer.
    is_right = got.isfinite().equal(eager.isfinite()) or got.isfinite().equal(exact.isfinite())
    assert is_right, f"{name} is not finite in other places"
    is_finite = got.isfinite() & eager.isfinite() & exact.isfinite()
    got, eager, exact = (each[is_finite] for each in (got, eager, exact))
    margin = 3 * (eager - exact).norm() + (4e-3 if is_16_bit else 2e-5) * exact.norm()
    assert (got - exact).norm() <= margin, f"{name} is off by {(got - exact).norm()} > {margin}"


def check_design(design):
    dtype = torch.bfloat16 if design.precision == "bfloat16" else torch.float
    autocast, model = PRECISIONS[design.precision], build(design)
    eager, exact = train(model, "cpu", dtype, autocast), train(model, "cpu", torch.double, None)
    for skipped in ("", SKIPPING_PASSES):
        parts = str(design.microbatches)
        with mock.patch.dict(os.environ, MARKSTEP_SKIP=skipped, MARKSTEP_MICROBATCHES=parts):
            ours = train(model, "xla", dtype, autocast)
        assert ours.keys() == eager.keys()
        for name, got in ours.items():
            label = f"{name}, without the passes [{skipped}],"
            compare(label, got, eager[name], exact[name], design.precision != "float32")


def check_seed(seed):
    """Returns a report, or nothing if all is well."""
    design = Design.draw(Dice(seed))
    try:
        return check_design(design)
    except Exception:
        return f"seed {seed}: {design}\n{traceback.format_exc(limit=-1)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    flags = parser.parse_args()
    seeds = range(flags.seed, flags.seed + flags.count)
    reports = [print(report, flush=True) for seed in seeds if (report := check_seed(seed))]
    print(f"{flags.count - len(reports)} of {flags.count} models agree")
    sys.exit(bool(reports))
