"""Scripts that read the loss before `backward()`, and break their habit at one step.

A device remembers its misses, so each case gets a new one. This prints each failure.
"""

import copy
import json
import traceback

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_xla
import torch_xla.debug.metrics as met

STEPS, ODD_STEP, CLASSES, WIDTH = 7, 4, 50, 64


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.qkv = nn.Embedding(CLASSES, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 160), nn.GELU(), nn.Linear(160, WIDTH)
        )
        self.head = nn.Linear(WIDTH, CLASSES)
        self.head.weight = self.table.weight
        nn.init.normal_(self.table.weight, std=0.2)

    def forward(self, tokens, habit):
        x = self.table(tokens)
        heads = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, (tokens != 0)[:, None, None])
        x = x + mixed.transpose(1, 2).flatten(2)
        if habit == "checkpoints dropout":
            return x + checkpoint(lambda x: self.mlp(F.dropout(x, 0.3)), x, use_reentrant=False)
        return x + self.mlp(x)


class Script:
    def __init__(self, model, place, habit, reads=True):
        self.model, self.place = copy.deepcopy(model).to(place), place
        self.habit, self.reads = habit, reads
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01, eps=0.1)
        self.generator, self.seen = torch.Generator().manual_seed(0), []

    def batch(self, step, oddity):
        length = 40 + step if self.habit == "changes shapes" else 40
        lengths = torch.randint(5, length, (4, 1), generator=self.generator)
        tokens = torch.randint(1, CLASSES, (4, length), generator=self.generator)
        tokens[torch.arange(length) >= lengths] = 0
        labels = tokens.masked_fill(tokens == 0, -100)
        if oddity == "has a bad label":
            labels[0, 0] = CLASSES
        return tokens.to(self.place), labels.to(self.place)

    def forward_and_backward(self, step, oddity):
        tokens, labels = self.batch(step, oddity)
        if self.habit == "moves a window":
            # The first offset equals a start in the backward pass, and the next is far beyond it.
            corpus = torch.zeros(9_000_000, dtype=torch.uint8).to(self.place)
            tokens = tokens + corpus[step * 1_200_000 :][:160].view(4, 40)
        hidden = self.model(tokens, self.habit)
        if self.habit == "moves a window":
            hidden, labels = hidden[:, :-1], labels[:, 1:]
        loss = F.cross_entropy(self.model.head(hidden).flatten(0, 1), labels.flatten())
        value = loss.item() if self.reads else None
        if self.habit == "reads twice":
            assert loss.item() == value
        if oddity == "shares the loss":
            assert loss.detach().numpy() == value
        if oddity == "reads the padding first":
            self.seen.append(hidden.detach().cpu())
        if oddity == "trains the padding":
            hidden.square().mean().backward()
        elif oddity != "skips backward":
            (loss * (3.0 if oddity == "scales the loss" else 0.5)).backward()
        if oddity == "keeps the padding":
            self.seen.append(hidden.detach())
        self.seen.append(loss.detach())
        return loss, value

    def step(self, step):
        oddity = self.habit if step == ODD_STEP else None
        self.optimizer.zero_grad()
        for _ in range(2 if self.habit == "accumulates" else 1):
            loss, value = self.forward_and_backward(step, oddity)
        if self.habit == "clips":
            self.seen.append(nn.utils.clip_grad_norm_(self.model.parameters(), 0.1).cpu())
        if self.habit == "updates by hand":
            for each in self.model.parameters():
                each.data -= 0.1 / (1 + step) * each.grad
        else:
            self.optimizer.step()
        if self.habit != "never syncs":
            torch_xla.sync()
        self.seen += [each.grad for each in self.model.parameters() if each.grad is not None]
        assert value is None or self.habit == "never syncs" or loss.item() == value

    def run(self):
        torch_xla.manual_seed(0)
        for step in range(STEPS):
            if self.habit == "has a bad label" and step == ODD_STEP:
                with pytest.raises(IndexError, match="out of bounds"):
                    self.step(step)
            else:
                self.step(step)
        return [each.detach().cpu() for each in (*self.seen, *self.model.parameters())]


# The least hits and the most misses of each.
HABITS = {
    "repeats": (STEPS - 2, 0),
    "reads twice": (STEPS - 2, 0),
    "moves a window": (STEPS - 2, 0),
    "clips": (STEPS - 2, 0),
    "updates by hand": (STEPS - 2, 0),
    "never syncs": (STEPS - 3, 0),
    "checkpoints dropout": (STEPS - 2, 0),
    "keeps the padding": (STEPS - 2, 0),
    "changes shapes": (0, 0),
    "accumulates": (0, 2),
    "scales the loss": (2, 1),
    "skips backward": (2, 1),
    "trains the padding": (2, 1),
    "reads the padding first": (2, 1),
    "shares the loss": (2, 1),
    "has a bad label": (2, 1),
}


def check(habit, device):
    torch.manual_seed(0)
    model = Model()
    # The device draws other random numbers than eager does.
    draws = habit == "checkpoints dropout"
    expected = Script(model, device if draws else "cpu", habit, reads=not draws).run()
    met.clear_all()
    got = Script(model, device, habit).run()
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-5)
    hits, misses = (met.counter_value(each) or 0 for each in ("ForecastHits", "ForecastMisses"))
    least_hits, most_misses = HABITS[habit]
    assert hits >= least_hits, f"{hits} hits"
    assert misses <= most_misses, f"{misses} misses"


if __name__ == "__main__":
    failures = dict.fromkeys(HABITS)
    for index, name in enumerate(HABITS):
        try:
            torch_xla._XLAC._xla_set_default_device(f"xla:{index}")
            check(name, f"xla:{index}")
        except Exception:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
