"""A read computes what it needs, and leaves the rest of the step its fusion and its memory."""

import contextlib
import gc
import itertools
import threading
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import samples
from markstep import _engine


@pytest.fixture(autouse=True)
def starts_with_no_pending_work():
    gc.collect()
    torch_xla.sync(wait=True)


def count(name):
    return met.counter_value(name) or 0


def is_pending(tensor):
    return torch.ops.markstep._is_pending(tensor.detach())


def held_bytes():
    return _engine.memory_use()[0] + _engine.cached_memory()


class Trainer:
    """Its activations are far larger than its weights."""

    def __init__(self, place):
        torch.manual_seed(0)
        layers = []
        for channels in (3, *[16] * 7):
            layers += nn.Conv2d(channels, 16, 1, bias=False), nn.BatchNorm2d(16), nn.SiLU()
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)
        self.place, self.model = place, nn.Sequential(*layers, *head).to(place)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.9)
        self.images, self.labels = torch.randn(16, 3, 32, 32), torch.randint(5, (16,))

    def loss(self):
        return F.cross_entropy(self.model(self.images.to(self.place)), self.labels.to(self.place))

    def step(self, reads=True, syncs=True, batches=1, clips=False):
        self.optimizer.zero_grad()
        for _ in range(batches):
            loss = self.loss()
            if reads:
                loss.item()
            loss.backward()
        if clips:
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.1).item()
        self.optimizer.step()
        if syncs:
            torch_xla.sync()


def steady_state(device, *steps):
    """The memory held by steps that have settled, and the metrics of their last round."""
    trainer = Trainer(device)
    for index in range(5):
        if index == 2:
            gc.collect()
            torch.xla.empty_cache()
            before = held_bytes()
        _engine.wait(device.index)
        met.clear_all()
        for options in steps:
            trainer.step(**options)
    _engine.wait(device.index)
    return held_bytes() - before


@pytest.mark.parametrize("options", [{}, {"syncs": False}, {"batches": 2}], ids=str)
def test_training_with_a_read_before_backward_agrees_with_eager(device, options):
    ours, eager = Trainer(device), Trainer("cpu")
    met.clear_all()
    for _ in range(3):
        ours.step(**options)
        eager.step(**options)
    assert count("PartialReads") == 3 * options.get("batches", 1)
    torch.testing.assert_close(
        ours.model.state_dict(), eager.model.state_dict(), check_device=False, rtol=1e-3, atol=1e-4
    )


READING_STEPS = {
    "every-step": [{}],
    "some-steps": [{}, {"reads": False}],
    "never-syncs": [{"syncs": False}],
    "accumulates": [{"batches": 2}],
    "reads-the-norm-too": [{"clips": True}],
}


@pytest.mark.parametrize("steps", READING_STEPS.values(), ids=READING_STEPS)
def test_a_read_before_backward_takes_no_more_memory_and_compiles_nothing(device, steps):
    whole = steady_state(device, {"reads": False})
    assert steady_state(device, *steps) < 1.15 * whole
    assert samples("CompileTime") == 0


def test_a_read_stores_the_convolutions_and_not_what_follows_from_them(device):
    trainer, results = Trainer(device), []
    for layer in trainer.model:
        layer.register_forward_hook(lambda _layer, _inputs, result: results.append(result))
    loss = trainer.loss()
    torch.xla.empty_cache()
    before = held_bytes()
    loss.item()
    assert held_bytes() - before < 1.3 * 8 * results[0].nbytes
    eager = Trainer("cpu")
    torch.testing.assert_close(results[5].cpu(), eager.model[:6](eager.images))


def test_an_unrelated_read_leaves_the_step_whole(device):
    trainer, mask = Trainer(device), torch.ones(4, 4).to(device)

    def check_mask(_layer, inputs, result):
        assert (mask.sum() == 16).item()
        assert is_pending(inputs[0])
        assert is_pending(result)

    trainer.model[6].register_forward_hook(check_mask)
    torch.xla.empty_cache()
    before = held_bytes()
    met.clear_all()
    loss = trainer.loss()
    assert held_bytes() - before < 2 * trainer.images.nbytes
    loss.backward()
    trainer.optimizer.step()
    torch_xla.sync(wait=True)
    assert samples("ExecuteTime") == 2


def test_a_read_after_the_update_runs_the_step_as_one_program(device):
    trainer = Trainer(device)
    met.clear_all()
    loss = trainer.loss()
    loss.backward()
    trainer.optimizer.step()
    loss.item()
    torch_xla.sync(wait=True)
    assert samples("ExecuteTime") == 1


def test_work_that_a_read_does_not_need_stays_pending(device):
    square = torch.eye(64).to(device)
    unneeded = (square @ square).sum()
    assert (square[0] + 1).sum().item() == 65
    assert is_pending(unneeded)
    assert unneeded.item() == 64


def test_a_loop_that_only_reads_keeps_small_graphs_and_stops_compiling(device):
    state, total = torch.ones(64, 64).to(device), torch.zeros(64, 64).to(device)
    for index in range(600):
        if index == 400:
            met.clear_all()
        state = state * 0.5 + 1
        total += state
        state.sum().item()
    assert samples("CompileTime") == 0
    assert met.metric_data("TensorsGraphSize")[1] < 200 * 20
    assert total[0, 0].item() == pytest.approx(1199)


def test_kept_results_do_not_keep_the_arenas_of_their_reads(device):
    trainer, kept = Trainer(device), []
    for index in range(8):
        hidden = trainer.model[:22](trainer.images.to(device))
        trainer.model[22:](hidden).sum().item()
        kept.append(hidden.detach())
        del hidden
        if index == 1:
            before = held_bytes()
    assert held_bytes() - before <= 7 * kept[0].nbytes


def test_cross_entropy_stores_the_logits_alone(device):
    weight = torch.randn(4096, 8).to(device).requires_grad_()
    hidden, labels = torch.randn(256, 8).to(device), torch.randint(4096, (256,)).to(device)
    torch.xla.empty_cache()
    before = held_bytes()
    log_probabilities = F.linear(hidden, weight).log_softmax(1)
    loss = F.nll_loss(log_probabilities, labels)
    loss.item()
    assert is_pending(log_probabilities)
    assert "softmax" in torch.ops.markstep._pending_graph([log_probabilities.detach()])
    del log_probabilities
    loss.backward()
    torch_xla.sync(wait=True)
    assert held_bytes() - before < 1.5 * 256 * 4096 * 4


def test_new_weights_get_buffers_of_their_own(device):
    trainer, frozen = Trainer(device), torch.rand(16, 1024, device=device)
    hidden = trainer.model[:12](trainer.images.to(device))
    (hidden.flatten(2) * frozen).sum().item()
    assert is_pending(hidden)
    assert not is_pending(frozen)


@pytest.mark.parametrize("length", [1, 1 << 40], ids=["once", "from-then-on"])
def test_running_out_of_memory_around_a_read_leaves_whole_steps(device, length):
    def weights(trainer):
        return [each.detach().cpu().clone() for each in trainer.model.parameters()]

    def small_trainer(place):
        trainer = Trainer(place)
        del trainer.model[3:21]
        trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.1)
        return trainer

    eager, outcomes = small_trainer("cpu"), set()
    before = weights(eager)
    eager.step()
    for granted in itertools.count():
        trainer, has_failed = small_trainer(device), False
        torch_xla.sync(wait=True)
        _engine.inject_faults("memory", granted, length)
        try:
            trainer.step(syncs=False)
            torch_xla.sync(wait=True)
        except torch.OutOfMemoryError:
            has_failed = True
        finally:
            _engine.finish()
            refused = _engine.inject_faults("memory", 0, 0)
        if not refused:
            break
        outcomes.add(has_failed)
        with contextlib.suppress(torch.OutOfMemoryError):
            torch_xla.sync(wait=True)
        expected = before if has_failed else weights(eager)
        torch.testing.assert_close(weights(trainer), expected, rtol=1e-3, atol=1e-4)
        assert all(each.isfinite().all() for each in trainer.model.buffers())
    assert True in outcomes


@pytest.mark.parametrize("fails", ["before the read", "after the read"])
def test_a_failure_beside_a_read_leaves_eagers_values(device, fails):
    def run(place):
        trainer, table = Trainer(place), torch.ones(3, 2).to(place)
        trainer.step()
        hidden = trainer.model[:4](trainer.images.to(place)).detach()
        with contextlib.suppress(IndexError):
            loss = trainer.loss() + hidden.mean()
            for moment in ("before the read", "after the read"):
                hidden += 1
                F.embedding(torch.tensor([7 if moment == fails else 0]).to(place) + 0, table)
                if moment == "before the read":
                    loss.item()
            hidden += 1
            loss.backward()
            trainer.optimizer.step()
            torch_xla.sync(wait=True)
            pytest.fail("nothing was raised")
        return hidden, trainer.model.state_dict()

    torch.testing.assert_close(run(device), run("cpu"), check_device=False, rtol=1e-3, atol=1e-4)


def test_a_failure_during_another_threads_read_keeps_the_write_before_it(device):
    weight, table, square = (torch.zeros(size, size).to(device) for size in (64, 3, 1531))
    bad_index = torch.tensor([9]).to(device) + 0
    torch_xla.sync(wait=True)
    reader = threading.Thread(target=(square @ square).sum().item)
    weight.add_(1)
    met.clear_counters()
    reader.start()
    while reader.is_alive() and not met.counter_value("UncachedCompile"):
        time.sleep(0)
    F.embedding(bad_index, table)
    weight.fill_(10)
    reader.join()
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    assert weight.cpu().eq(1).all()
