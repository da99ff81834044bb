"""Seeded programs that read values at random places give eager's results."""

import random
import re

import pytest
import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
from conformance.random_programs import Writer, disagreement

# Small values are never left pending.
LARGER_SIZES = {3: 6, 4: 12, 5: 16, 9: 64, 17: 96, 40: 200}


def with_reads(lines, draw):
    names, result = [], []
    for line in lines:
        if line != "sync()":
            result.append(line)
        if made := re.match(r"(t\d+) = ", line):
            names.append(made[1])
        if line.startswith("del "):
            names.remove(line[4:])
        if names and draw.random() < 0.25:
            result.append(f"seen.append({draw.choice(names)}.detach().cpu().clone())")
    return result


@pytest.mark.parametrize("seeds", [60, pytest.param(3000, marks=pytest.mark.full)])
def test_random_programs(seeds):
    met.clear_all()
    for seed in range(seeds):
        writer = Writer(seed, LARGER_SIZES)
        lines = with_reads(writer.write(), random.Random(seed))
        try:
            problem = disagreement(lines, writer.has_specials)
        except (
            RuntimeError
        ):  # A line that eager refused left a mark on a view that a later one used.
            continue
        assert problem is None, "\n".join([f"seed {seed}: {problem}", *lines])
    assert met.counter_value("PartialReads") >= seeds // 4


class Training:
    """Steps on tensors that are large enough for reads to share, donate and split their memory."""

    def __init__(self, seed, place):
        self.draw, self.place = random.Random(seed), place
        self.generator = torch.Generator().manual_seed(seed)
        self.weights = [(self.data(64, 64) / 8).requires_grad_() for _ in range(3)]
        self.banks = [self.data(256, 64) for _ in range(2)]
        self.table = self.data(3, 64)
        self.optimizer = torch.optim.SGD(self.weights, 0.1)
        self.seen, self.kept = [], []
        self.sync = torch_xla.sync if place != "cpu" else lambda wait=False: None
        self.sync()

    def data(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.place)

    def read(self, tensor):
        self.seen.append(tensor.detach().to("cpu", copy=True))

    def look_up(self, index):
        return F.embedding(torch.tensor([index]).to(self.place) + 0, self.table)

    def forward(self, choices):
        values = [self.data(256, 64)]
        for layer, action, first, second in choices:
            x, y, bank = values[-1], values[first % len(values)], self.banks[second % 2]
            values.append(LAYERS[layer](self, x, y, self.weights[second % 3], bank))
            ACTIONS[action](self, values[-1], y, bank)
        return values[-1].square().mean() + (values[0] @ self.weights[0]).mean()

    def step(self):
        # All is drawn first, since eager stops sooner than the device after a failure.
        draw = self.draw
        batches = [
            [
                (
                    draw.randrange(len(LAYERS)),
                    draw.randrange(len(ACTIONS)),
                    *draw.choices(range(6), k=2),
                )
                for _ in range(draw.randint(2, 8))
            ]
            for _ in range(draw.choice([1, 1, 2]))
        ]
        failing, syncs = draw.randrange(12), draw.random() < 0.5
        self.generator.manual_seed(draw.randrange(1000))
        self.optimizer.zero_grad()
        try:
            for choices in batches:
                loss = self.forward(choices)
                self.look_up(9 if failing == 0 else 0)
                self.read(loss)
                self.change_kept_tensors()
                self.look_up(9 if failing == 1 else 0)
                loss.backward()
                self.look_up(9 if failing == 2 else 0)
                self.change_kept_tensors()
                if failing <= 2:
                    break
            self.optimizer.step()
            if syncs or failing <= 2:
                self.sync(wait=True)
        except IndexError:
            self.seen.append(torch.zeros(0))

    def change_kept_tensors(self):
        for tensor in (*self.banks, *self.kept[-1:]):
            tensor[1] += 1

    def run(self):
        for _ in range(4):
            self.step()
        return [*self.seen, *self.kept, *self.banks, *(each.detach() for each in self.weights)]


LAYERS = [
    lambda _t, x, _y, weight, _bank: x @ weight,
    lambda _t, x, _y, weight, _bank: F.silu(x @ weight),
    lambda _t, x, _y, weight, _bank: (x @ weight).tanh_(),
    lambda _t, x, y, _weight, _bank: (x + y) / 2,
    lambda _t, x, y, _weight, _bank: x * y.sigmoid(),
    lambda _t, x, _y, weight, _bank: F.layer_norm(x, (64,), weight[0]),
    lambda _t, x, _y, _weight, _bank: x.log_softmax(1) + 4,
    lambda _t, x, y, _weight, _bank: torch.cat([x[128:], y[:128]]),
    lambda _t, x, _y, _weight, bank: x + bank[:, :1],
    lambda t, x, _y, _weight, _bank: x + t.look_up(1),
]
ACTIONS = [
    *[lambda _t, _x, _y, _bank: None] * 6,
    lambda t, x, _y, _bank: t.read(x.mean()),
    lambda t, _x, y, _bank: t.read(y),
    lambda t, _x, _y, _bank: t.read(t.table * 2),
    lambda t, _x, _y, bank: t.read(bank[2]),
    lambda _t, x, _y, bank: bank[2].copy_(x.detach()[5]),
    lambda t, x, _y, bank: bank[4].copy_(x.detach()[0] + t.look_up(2)[0]),
    lambda _t, _x, _y, bank: bank[:8].copy_(bank[8:16]),
    lambda t, x, _y, _bank: t.kept.append(x.detach().clone()),
    lambda t, _x, y, _bank: t.kept.append(y.detach() * 2),
]


@pytest.mark.parametrize("seeds", [25, pytest.param(2000, marks=pytest.mark.full)])
def test_random_training_steps_with_failures(device, seeds):
    met.clear_all()
    for seed in range(seeds):
        torch.testing.assert_close(
            Training(seed, device).run(),
            Training(seed, "cpu").run(),
            check_device=False,
            rtol=1e-3,
            atol=1e-3,
            msg=lambda problem, seed=seed: f"seed {seed}: {problem}",
        )
    assert met.counter_value("PartialReads") >= seeds
