"""Running a transformer's step on one part of the batch after another."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import assert_same
from subprocesses import run_python

BATCH, LENGTH, WIDTH, CLASSES = 6, 37, 24, 11

# Each stands between two attention layers. Those that mix samples must see the whole batch.
MIDDLES = {
    "nothing": lambda x: x,
    "mean of the batch": lambda x: x - x.mean(0),
    "maximum of the batch": lambda x: x / x.abs().amax(),
    "batch norm": lambda x: F.batch_norm(x.flatten(0, 1), None, None, training=True).view_as(x),
    "rolled samples": lambda x: x.roll(1, 0),
    "flipped samples": lambda x: x + x.flip(0),
    "first sample": lambda x: x * x[:1],
    "every other sample": lambda x: x[::2].repeat(2, 1, 1),
    "padded batch": lambda x: F.pad(x, (0, 0, 0, 0, 1, -1)),
    "gathered samples": lambda x: x[torch.tensor([5, 0, 0, 2, 4, 1]).to(x.device)],
    "samples against samples": lambda x: ((x[:, 0] @ x[:, 1].T) @ x[:, 2])[:, None] / 9 + x,
    "attention across samples": lambda x: attend(x[:, :36].transpose(0, 1)).transpose(0, 1),
    "samples as positions": lambda x: x.reshape(2, 3 * LENGTH, WIDTH),
    "positions first": lambda x: x.transpose(0, 1).contiguous().sin().transpose(0, 1),
    "shifted positions": lambda x: F.pad(x, (0, 0, 2, 0))[:, :-2],
    "joined features": lambda x: torch.cat([x[..., 5:], -x[..., :5]], -1),
    "softmax and maximum": lambda x: x.softmax(1) + x.max(-1, keepdim=True).values,
    "batched matmul": lambda x: (x @ x.mT) @ x / 99,
    "cumulative sum": lambda x: x.cumsum(1) / 9,
    "convolution": lambda x: F.conv1d(x, x.new_ones(LENGTH, LENGTH, 3) / 99, padding=1),
}


def attend(x):
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)


class Model(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle, self.table = middle, nn.Embedding(CLASSES, WIDTH)
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        x = self.middle(attend(self.first(self.table(tokens))))
        return self.norm(attend(self.second(x)) + x) @ self.table.weight.T


def train(model, device, bad_step=None):
    model, found = copy.deepcopy(model).to(device), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    generator = torch.Generator().manual_seed(1)
    for step in range(3):
        tokens = torch.randint(CLASSES, (BATCH, LENGTH), generator=generator)
        tokens[-1, -1] += CLASSES * (step == bad_step)
        optimizer.zero_grad()
        try:
            # The sum keeps the indices from being checked as they are recorded.
            logits = model(tokens.to(device) + 0)
            loss = logits.logsumexp(-1).mean()
            loss.backward()
            optimizer.step()
            torch_xla.sync(wait=True)
        except IndexError:
            continue
        found += [loss, logits, *(each.grad.clone() for each in model.parameters())]
    return [each.detach().cpu() for each in [*found, *model.parameters()]]


@pytest.mark.parametrize("parts", [2, 3])
@pytest.mark.parametrize("middle", MIDDLES)
def test_parts_give_eagers_results(monkeypatch, device, middle, parts):
    monkeypatch.setenv("MARKSTEP_MICROBATCHES", str(parts))
    model = Model(MIDDLES[middle])
    met.clear_all()
    torch.testing.assert_close(train(model, device), train(model, "cpu"), rtol=1e-4, atol=2e-5)
    assert met.counter_value("MicrobatchedPrograms")


def test_a_bad_index_in_the_last_part_undoes_the_whole_step(monkeypatch, device):
    monkeypatch.setenv("MARKSTEP_MICROBATCHES", "3")
    model = Model(MIDDLES["nothing"])
    ours, eager = (train(model, each, bad_step=1) for each in (device, "cpu"))
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=2e-5)


def test_dropout_draws_the_same_in_any_number_of_parts(monkeypatch, device):
    def in_parts(count):
        monkeypatch.setenv("MARKSTEP_MICROBATCHES", str(count))
        torch.manual_seed(0)
        return train(Model(nn.Dropout(0.3)), device)

    torch.testing.assert_close(in_parts(3), in_parts(1), rtol=1e-4, atol=2e-5)


def test_a_bfloat16_sum_over_the_parts_is_rounded_once(monkeypatch, device):
    monkeypatch.setenv("MARKSTEP_MICROBATCHES", "2")
    # The first part's sums are 257, which bfloat16 cannot hold, and the second's are -256.
    x = torch.zeros(2, 2, 1, 8, dtype=torch.bfloat16)
    x[0, 0], x[0, 1], x[1, 0] = 256, 1, -256
    x = x.to(device)
    rows = F.scaled_dot_product_attention(x, x, x).view(4, 8)
    sums = rows.sum(0), rows.T @ torch.ones_like(rows)
    del rows
    met.clear_all()
    torch_xla.sync()
    assert met.counter_value("MicrobatchedPrograms")
    assert_same(sums, (torch.ones(8).bfloat16(), torch.ones(8, 8).bfloat16()))


# It prints the peak of the device's memory in MiB, and the number of split programs.
FINE_TUNE = """
import json, sys, torch, torch_xla, torch_xla.core.xla_model as xm, torch_xla.debug.metrics as met
from torch import nn

x = torch.randn(8, 384, 256).to("xla")
for _ in range(4):
    layer = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).to("xla")
    for name, each in layer.named_parameters():
        each.requires_grad_("bias" in name or "trains all" in sys.argv)
    heads = (x + layer(x)).unflatten(-1, (4, 64)).transpose(1, 2)
    x = nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)
if "mixes" in sys.argv:
    x = x - x.mean(0)
x.square().mean().backward()
del x, heads
torch_xla.sync(wait=True)
peak = xm.get_memory_info()["peak_bytes_used"] >> 20
print(json.dumps([peak, met.counter_value("MicrobatchedPrograms")]))
"""


def fine_tune(*words, parts=""):
    done = run_python("-c", FINE_TUNE, *words, MARKSTEP_MICROBATCHES=parts, OMP_NUM_THREADS="2")
    return json.loads(done.stdout)


def test_a_large_batch_is_split_unasked_if_that_saves_memory():
    (whole, unsplit), (peak, split) = fine_tune(parts="1"), fine_tune()
    assert (unsplit, split) == (None, 1)
    assert peak < 0.6 * whole


@pytest.mark.parametrize("word", ["mixes", "trains all"])
def test_a_batch_stays_whole_if_a_split_saves_nothing_or_costs_too_much(word):
    assert fine_tune(word)[1] is None


def test_a_bad_count_is_refused_before_any_work_is_recorded():
    script = "import torch, torch_xla; torch.ones(1, device='xla')"
    done = run_python("-c", script, must_succeed=False, MARKSTEP_MICROBATCHES="many")
    assert "MARKSTEP_MICROBATCHES must be a whole number from 0 to 64, not 'many'" in done.stderr
