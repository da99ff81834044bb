"""An async closure sees the values of its own step, however far the loop has gone on."""

import copy
import io
import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from eager_check import samples
from markstep._runtime import flush
from markstep._runtime.closures import async_runner, reachable_tensors
from torch_xla.utils import serialization

state = SimpleNamespace(weight=None)


@pytest.fixture
def catch_up():
    """Holds the closures' thread back until it is called."""
    gate = threading.Event()
    xm.add_step_closure(gate.wait, run_async=True)

    def run():
        gate.set()
        flush.flush_devices()

    yield run
    run()


def through_a_file(save, data):
    file = io.BytesIO()
    save(data, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def in_inference_mode(x):
    with torch.inference_mode():
        return x.reshape(-1).to("cpu", torch.float64).tolist()


READERS = {
    "tolist": lambda x: x.tolist(),
    "item": lambda x: x[1].item(),
    "ops": lambda x: torch.cat([x, x.data * 2]).sum().item(),
    "numpy": lambda x: x.cpu().numpy().tolist(),
    "print": lambda x: (repr(x), f"{x} {x[0]:.1f}"),
    "deepcopy": lambda x: copy.deepcopy(x).tolist(),
    "torch.save": lambda x: through_a_file(torch.save, x).tolist(),
    "xm.save": lambda x: through_a_file(xm.save, x).tolist(),
    "inference mode": in_inference_mode,
}


@pytest.mark.parametrize("place", ["xla", "cpu"])
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_way_to_read(catch_up, place, read):
    weight, expected, seen = torch.zeros(3).to(place), [], []
    for _ in range(3):
        weight += 1
        xm.add_step_closure(lambda x: seen.append(read(x)), (weight[1:],), run_async=True)
        torch_xla.sync()
        expected.append(read(weight[1:]))
    weight += 1
    catch_up()
    assert seen == expected


@pytest.mark.parametrize("place", ["xla", "cpu"])
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_an_update_that_assigns_data(catch_up, place, read):
    weight, expected, seen = torch.zeros(3).to(place), [], []
    for _ in range(3):
        xm.add_step_closure(lambda x: seen.append(read(x)), (weight,), run_async=True)
        torch_xla.sync()
        expected.append(read(weight))
        weight.data = weight.data + 1
    catch_up()
    assert seen == expected


def test_a_closure_sees_the_data_that_it_assigns(catch_up, device):
    weight, seen = torch.zeros(1).to(device), []

    def assign():
        weight.data = weight.data + 1
        seen.append(weight.item())

    for _ in range(2):
        xm.add_step_closure(assign, run_async=True)
        torch_xla.sync()
    catch_up()
    assert seen == [1, 2]


class Logger:
    def __init__(self, seen, weight=None):
        self.seen, self.held = seen, {"weights": [weight]}

    def log_own(self):
        self.seen.append(self.held["weights"][0].item())

    def log_global(self):
        self.seen.append(state.weight.item())


@pytest.mark.parametrize("way", ["variable", "method", "global", "global in a method"])
def test_every_way_to_reach_a_tensor(catch_up, monkeypatch, device, way):
    weight, seen = torch.zeros(1).to(device), []
    monkeypatch.setattr(state, "weight", weight)
    call = {
        "variable": lambda: seen.append(weight.item()),
        "method": Logger(seen, weight).log_own,
        "global": lambda: seen.append(state.weight.item()),
        "global in a method": lambda: Logger(seen).log_global(),
    }[way]
    for _ in range(3):
        xm.add_step_closure(call, run_async=True)
        weight.add_(1)
        torch_xla.sync()
    catch_up()
    assert seen == [1, 2, 3]


def test_checkpoint_holds_one_step_of_the_model_and_its_optimizer(catch_up, tmp_path, device):
    model, expected, gradients = nn.Linear(3, 2).to(device), {}, []
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for step in range(4):
        optimizer.zero_grad()
        model(torch.randn(3).to(device)).sum().backward()
        optimizer.step()
        if step == 1:
            data = {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}
            xm.add_step_closure(xm.save, (data, tmp_path / "xm"), run_async=True)
            xm.add_step_closure(serialization.save, (data, tmp_path / "each"), run_async=True)
            xm.add_step_closure(lambda: gradients.append(model.weight.grad.cpu()), run_async=True)
            expected, gradient = through_a_file(xm.save, data), model.weight.grad.cpu()
        torch_xla.sync()
    catch_up()
    for loaded in (torch.load(tmp_path / "xm"), serialization.load(tmp_path / "each")):
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
    torch.testing.assert_close(gradients, [gradient], rtol=0, atol=0)


@pytest.mark.parametrize("place", ["xla", "cpu"])
def test_what_closures_write_is_kept_and_seen_by_the_next(catch_up, place):
    totals, value, seen = torch.zeros(2).to(place), torch.zeros(()).to(place), []

    def accumulate():
        totals[1].add_(value)
        seen.append(totals.tolist())

    for _ in range(3):
        value += 1
        xm.add_step_closure(accumulate, run_async=True)
        torch_xla.sync()
    catch_up()
    assert (seen, totals.tolist()) == ([[0, 1], [0, 3], [0, 6]], [0, 6])


def test_save_cuts_no_later_step_in_two(tmp_path, device):
    weight, gate, done = torch.zeros(2).to(device), threading.Event(), threading.Event()
    for call, args in ((gate.wait, ()), (xm.save, (weight, tmp_path / "run.pt")), (done.set, ())):
        xm.add_step_closure(call, args, run_async=True)
    torch_xla.sync(wait=True)
    runs = samples("ExecuteTime")
    weight += 1
    gate.set()
    assert done.wait(60)
    xm.wait_device_ops()
    assert samples("ExecuteTime") == runs


@pytest.mark.parametrize(
    ("module", "limit"),
    [(reachable_tensors, "_MOST_OBJECTS"), (async_runner, "_MOST_COPIED_BYTES")],
)
def test_step_end_waits_where_a_snapshot_would_cost_too_much(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    weight, seen = torch.ones(1), []
    xm.add_step_closure(lambda: seen.append(weight.item()), run_async=True)
    torch_xla.sync()
    assert seen == [1]


def test_closure_runs_once_without_a_thread(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    runner, ran = async_runner.AsyncRunner(0), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        runner.submit(lambda: ran.append(1))
    runner.submit(lambda: ran.append(2))
    runner.wait()
    assert ran == [1, 2]
