"""Random numbers that every back end must agree on. As a script, it uses a disk cache."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr


def draw():
    torch.manual_seed(3)
    query = torch.randn(2, 3, 17, 8).to("xla").requires_grad_()
    torch_xla.manual_seed(2**40 + 5)
    dropped = F.dropout(torch.ones(7, 99, device="xla"), 0.3)
    attended = F.scaled_dot_product_attention(query, query, query, dropout_p=0.4)
    attended.sum().backward()
    others = [
        torch.rand(300, device="xla"),
        torch.randn(3, 7, dtype=torch.float64, device="xla"),
        torch.randint(-5, 2**40, (300,), device="xla"),
        torch.randperm(50, device="xla"),
    ]
    return [each.detach().cpu() for each in (dropped, attended, query.grad, *others)]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    xr.initialize_cache(folder / "cache")
    drawn = draw()
    counts = [met.counter_value(f"PersistentCache{kind}") or 0 for kind in ("Hit", "Miss")]
    torch.save((drawn, counts, "PluginCompileTime" in met.metric_names()), folder / "result")
