"""On the CPU, cross-entropy stores nothing as large as its logits except their gradient."""

import re

import torch
import torch.nn.functional as F

import torch_xla


def stored_like_logits(shape, capfd):
    """Counts the values that the step's kernels write to memory, and that have the logits' size."""
    logits = torch.randn(shape).to("xla").requires_grad_()
    labels = torch.zeros(shape[0], dtype=torch.long).to("xla")
    torch_xla.sync(wait=True)
    capfd.readouterr()
    loss = F.cross_entropy(logits, labels)
    loss.backward()
    torch_xla.sync(wait=True)
    plan = capfd.readouterr().err
    written = re.findall(r"%\d+", " ".join(re.findall(r"writes (.*)", plan)))
    sizes = ",".join(map(str, shape))
    return sum(bool(re.search(rf"{value}: \w+\[{sizes}\]", plan)) for value in set(written))


def test_only_the_gradient_is_stored(capfd, monkeypatch):
    monkeypatch.setenv("MARKSTEP_DUMP", "fuse")
    assert stored_like_logits((7, 331), capfd) == 1
    monkeypatch.setenv("MARKSTEP_SKIP", "cross_entropy")
    assert stored_like_logits((7, 337), capfd) > 1
