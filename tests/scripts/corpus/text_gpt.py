"""A small GPT with tied weights, a fused optimizer, a schedule by hand, and sampling."""

import argparse
import inspect
import math
import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(int(os.environ.get("SEED", "0")))
device = "cuda" if torch.cuda.is_available() else "cpu"
text = inspect.getsource(argparse)
letters = sorted(set(text))
data = torch.tensor([letters.index(letter) for letter in text])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 384))
        self.project = nn.Linear(128, 128)
        self.mlp = nn.Sequential(
            nn.LayerNorm(128), nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)
        )

    def forward(self, x):
        q, k, v = self.attend(x).unflatten(2, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(len(letters), 128), nn.Embedding(64, 128)
        self.body = nn.Sequential(Block(), Block(), nn.LayerNorm(128))
        self.head = nn.Linear(128, len(letters), bias=False)
        self.tokens.weight = self.head.weight
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, ids):
        places = torch.arange(ids.size(1), device=ids.device)
        return self.head(self.body(self.tokens(ids) + self.positions(places)))


def loss_of(count):
    rows = torch.stack([data[i : i + 65] for i in torch.randint(len(data) - 65, (count,))])
    return F.cross_entropy(model(rows[:, :-1].to(device)).flatten(0, 1), rows[:, 1:].flatten())


model = GPT().to(device)
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
start = time.perf_counter()
for step in range(60):
    optimizer.param_groups[0]["lr"] = 2e-3 * (1 + math.cos(math.pi * step / 60))
    loss_of(16).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    loss, ids = loss_of(128).item(), data[None, :4].to(device)
    for _ in range(20):
        logits = model(ids)[:, -1]
        logits[logits < logits.topk(5).values[:, [-1]]] = -math.inf
        ids = torch.cat([ids, torch.multinomial(logits.softmax(-1), 1)], dim=1)
Path("sample.txt").write_text("".join(letters[i] for i in ids[0]))
torch.save(model.state_dict(), "gpt.pt")
saved = torch.load("gpt.pt")
assert saved["tokens.weight"].data_ptr() == saved["head.weight"].data_ptr()
print(f"final loss: {loss}")
assert loss < 2.8
