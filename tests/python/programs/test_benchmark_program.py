"""The calls of a benchmark that subclasses `TrainResNetBase` to time tracing on its own."""

import copy
import itertools
from pathlib import Path

import pytest
import torch

import torch_xla
import torch_xla.core.xla_model as xm
from eager_check import samples


def test_tracing_runs_nothing_and_the_sync_runs_one_graph(monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from train_resnet_base import TrainResNetBase

    counts, losses = [], []

    class Benchmark(TrainResNetBase):
        def train_loop_fn(self, loader, epoch):
            self.model.train()
            for images, labels in itertools.islice(loader, self.num_steps):
                xm.wait_device_ops()
                before = samples("ExecuteTime")
                self.optimizer.zero_grad()
                loss = self.loss_fn(self.model(images), labels)
                loss.backward()
                self.run_optimizer()
                while_tracing = samples("ExecuteTime") - before
                torch_xla.sync()
                xm.wait_device_ops()
                counts.append((while_tracing, samples("ExecuteTime") - before))
                losses.append(loss.item())

    benchmark = Benchmark("resnet18", batch_size=2, img_dim=32)
    benchmark.num_steps = 3
    eager = copy.deepcopy(benchmark.model).cpu()
    benchmark.start_training()

    assert counts == [(0, 1)] * 3
    expected = benchmark.loss_fn(eager(torch.zeros(2, 3, 32, 32)), torch.zeros(2).long())
    assert losses[0] == pytest.approx(expected.item(), rel=1e-4)
