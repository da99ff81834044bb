"""Fails each allocation, write and thread start of a short training run in turn.

After each fault, the last checkpoint must load, and it and the model must be those of a whole step.
"""

import contextlib
import itertools
import resource

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from markstep import _engine

STEPS = 3
ALL = 1 << 40


class Run:
    """Its layouts change after a step, and it has an index check and one of PyTorch's kernels."""

    def __init__(self, folder, batch):
        torch.manual_seed(0)
        layers = nn.Conv2d(2, 8, 3, bias=False), nn.Tanh(), nn.Flatten(), nn.Linear(288, 3)
        self.model = nn.Sequential(*layers).to("xla")
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)
        self.batches = [(torch.randn(batch, 2, 8, 8), torch.randint(3, (batch,)))] * STEPS
        self.path = folder / "last.pt"
        self.save()

    def step(self, images, labels):
        self.optimizer.zero_grad()
        scores = self.model(images.to("xla").logcumsumexp(1))
        F.cross_entropy(scores, labels.to("xla") + 0).backward()
        self.optimizer.step()
        torch_xla.sync()

    def train(self):
        for index, batch in enumerate(self.batches):
            self.step(*batch)
            if index == 1:
                self.save()
        torch_xla.sync(wait=True)

    def save(self):
        xm.save([self.model.state_dict(), self.optimizer.state_dict()["state"]], self.path)

    def saved(self):
        return torch.load(self.path)


def whole_steps(folder, batch):
    """The state after each number of steps. The batches are alike, so any may be skipped."""
    run = Run(folder, batch)
    states = [run.saved()]
    for each in run.batches:
        run.step(*each)
        run.save()
        states.append(run.saved())
    return states


def assert_whole(state, states):
    steps = int(state[1][0]["step"]) if state[1] else 0
    torch.testing.assert_close(state, states[steps], rtol=1e-4, atol=1e-6)
    return steps


def check_after_fault(run, states):
    """Returns the number of steps that the run has made."""
    with contextlib.suppress(torch.OutOfMemoryError):  # A later step may have failed too.
        torch_xla.sync(wait=True)
    assert_whole(run.saved(), states)
    run.save()
    return assert_whole(run.saved(), states)


def runs_with_faults(folder, batch, kind, length):
    """Yields each run and its error. Each fault comes one request later than the last."""
    for granted in itertools.count():
        run, error = Run(folder, batch), None
        _engine.empty_cache()  # So that scratch memory and threads are asked for again.
        _engine.inject_faults(kind, granted, length)
        try:
            run.train()
        except torch.OutOfMemoryError as raised:
            error = raised
        finally:
            _engine.finish()
            refused = _engine.inject_faults(kind, 0, 0)
        if not refused:
            return
        yield run, error


@pytest.mark.parametrize("length", [1, 2, ALL], ids=["once", "twice", "from-then-on"])
def test_each_allocation(tmp_path, length):
    states = whole_steps(tmp_path, 4)
    reached = set()
    for run, error in runs_with_faults(tmp_path, 4, "memory", length):
        steps = check_after_fault(run, states)
        assert error or steps == STEPS
        reached.add(steps)
    assert reached >= {0, 1, 2}


def test_each_thread_start(tmp_path):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(4)
        states = whole_steps(tmp_path, 512)
        torch.set_num_threads(6)  # So that OpenMP's team must grow too.
        outcomes = [
            (error, check_after_fault(run, states))
            for run, error in runs_with_faults(tmp_path, 512, "thread", ALL)
        ]
    finally:
        torch.set_num_threads(threads)
    assert len(outcomes) >= 5
    assert set(outcomes) == {(None, STEPS)}


def test_each_write(tmp_path):
    states = whole_steps(tmp_path, 4)
    size = (tmp_path / "last.pt").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Closer together than the blocks in which a file is written, so each write fails once.
    for most in (*range(0, size, 512), size - 1):
        run = Run(tmp_path, 4)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, limits[1]))
        try:
            with pytest.raises((OSError, RuntimeError)):
                run.train()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert assert_whole(run.saved(), states) == 0
        assert check_after_fault(run, states) == 2
        assert [*tmp_path.iterdir()] == [run.path]
