"""A failure leaves tensors and optimizers as eager, which stops at the op, would have left them."""

import contextlib
import copy
import gc
import pickle
import random
import threading
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from markstep import _engine
from markstep._runtime import flush
from markstep._torch.optim.undo_log import UndoLog

GOOD, BAD = [1, 2], [1, 9]


assert_same = partial(torch.testing.assert_close, check_device=False, rtol=1e-4, atol=1e-5)


def computed(values, place):
    """Indices that came straight from the host would be refused at the call."""
    return torch.tensor(values).to(place) + 0


class TwoBranches(nn.Module):
    """The head's gradient does not depend on the indices."""

    def __init__(self, look_up):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3))
        self.table = nn.Parameter(torch.randn(4, 3))
        self.look_up = look_up

    def forward(self, x, rows):
        return self.head(x).sin().sum() + self.look_up(rows, self.table).square().sum()


class Functional(torch.optim.Optimizer):
    """It replaces its tensors, and counts in Python numbers, in the state and in the group."""

    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["turn"] = group.get("turn", 0) + 1
            for weight in group["params"]:
                state = self.state[weight]
                state["step"] = state.get("step", 0) + 1
                state["sum"] = state.get("sum", 0) + weight.grad
                weight.sub_(state["sum"], alpha=group["lr"] / (state["step"] + group["turn"]))


class Rebinding(torch.optim.Optimizer):
    """It gives its weights and its state new storages."""

    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            total = self.state[weight].setdefault("sum", torch.zeros_like(weight))
            total.data = total + weight.grad
            weight.data = weight.data - self.defaults["lr"] * total


class Counting(torch.optim.Adam):
    """It works on both sides of an inner step."""

    def __init__(self, weights, lr):
        torch.optim.Adam([torch.ones(1)])  # From then on, Adam's own step runs the hooks too.
        super().__init__(weights, lr)

    def step(self):
        group = self.param_groups[0]
        group["before"] = group.get("before", 0) + 1
        super().step()
        group["after"] = group.get("after", 0) + 1
        for weight in group["params"]:
            weight.data.mul_(1 - 0.1 / (group["before"] + group["after"]))


def train(place, make_optimizer, batches, end_step, look_up=F.embedding):
    torch.manual_seed(0)
    model = TwoBranches(look_up).to(place)
    optimizer = make_optimizer(model.parameters(), lr=0.1)
    for rows, x in zip(batches, torch.randn(len(batches), 5, 3), strict=True):
        with contextlib.suppress(IndexError):
            optimizer.zero_grad()
            loss = model(x.to(place), computed(rows, place))
            loss.backward()
            optimizer.step()
            end_step(loss)
    with contextlib.suppress(IndexError):
        torch_xla.sync(wait=True)
    return model.state_dict(), optimizer.state_dict()["state"]


OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adam-single": partial(torch.optim.Adam, foreach=False),
    "adam-fused": partial(torch.optim.Adam, fused=True),
    "nadam": torch.optim.NAdam,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "functional": Functional,
    "subclass": Counting,
}
STEP_ENDS = {
    "waits": lambda _loss: torch_xla.sync(wait=True),
    "reads": lambda loss: loss.item(),
    # As a sync that returns before the step has failed: it is raised only after the last step.
    "late": lambda _loss: _engine.submit_step(0),
}


@pytest.mark.parametrize("end", STEP_ENDS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_bad_batches_are_skipped_as_in_eager(device, name, end):
    run = partial(train, make_optimizer=OPTIMIZERS[name], batches=[BAD, GOOD, BAD, BAD, GOOD, BAD])
    assert_same(run(device, end_step=STEP_ENDS[end]), run("cpu", end_step=lambda _loss: None))


@pytest.mark.parametrize("end", ["waits", "reads", "goes on"])
def test_rebound_storages_come_back(device, end, monkeypatch):
    if end == "goes on":  # As a sync that returns before the step has failed.
        monkeypatch.setattr(_engine, "sync", lambda index, _wait: _engine.submit_step(index))
    run = partial(train, make_optimizer=Rebinding, batches=[BAD, GOOD, BAD, BAD, GOOD, GOOD, BAD])
    got = run(device, end_step=STEP_ENDS.get(end, lambda _loss: torch_xla.sync()))
    with contextlib.suppress(IndexError):
        _engine.wait(device.index)
    assert_same(got, run("cpu", end_step=lambda _loss: None))


@pytest.mark.parametrize("bad_call", [1, 2, 4, 5, 6])
def test_lbfgs_keeps_the_iterations_before_a_failed_evaluation(device, bad_call):
    def run(place):
        torch.manual_seed(0)
        table, calls, seen = torch.randn(4, 3).to(place).requires_grad_(), [], []
        optimizer = torch.optim.LBFGS([table], lr=0.1, max_iter=3)

        def closure():
            calls.append(BAD if len(calls) + 1 == bad_call else GOOD)
            optimizer.zero_grad()
            loss = F.embedding(computed(calls[-1], place), table).cosh().sum()
            loss.backward()
            return loss.detach()

        for _ in range(2):
            try:
                optimizer.step(closure)
            except IndexError:
                return table.detach().cpu(), optimizer.state[table].get("n_iter", 0), seen
            seen.append(table.detach().cpu().clone())
        pytest.fail("nothing was raised")

    assert_same(run(device), run("cpu"))


def test_an_optimizer_that_its_parameter_refers_to_is_freed(device):
    weight = nn.Parameter(torch.ones(2).to(device))
    weight.optimizer, weight.grad = torch.optim.Adam([weight]), torch.ones(2).to(device)
    weight.optimizer.step()
    assert b"markstep" not in pickle.dumps(vars(weight.optimizer)["_xla_undo_log"])
    reference = weakref.ref(weight)
    del weight
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("run_async", [False, True])
def test_closures_from_after_the_failure_are_dropped(device, run_async):
    table, ran = torch.ones(3, 2).to(device), []
    xm.add_step_closure(ran.append, ("before",), run_async)
    rows = F.embedding(computed(BAD, device), table)
    xm.add_step_closure(lambda: ran.append(rows.cpu()), (), run_async)
    with pytest.raises(IndexError):
        rows.cpu()
    xm.add_step_closure(ran.append, ("next step",), run_async)
    torch_xla.sync()
    flush.flush_devices()
    assert ran == ["before", "next step"]


@pytest.mark.parametrize("read", [torch.Tensor.cpu, copy.deepcopy, lambda x: x * 1])
def test_an_async_closure_leaves_a_later_failure_to_the_loop(device, read):
    table, got = torch.ones(3, 2).to(device) + 1, []
    has_failed, has_read = threading.Event(), threading.Event()

    def save():
        has_failed.wait()
        try:
            got.append(read(table).sum().item())
        finally:
            has_read.set()

    xm.add_step_closure(save, run_async=True)
    torch_xla.sync()
    F.embedding(computed(BAD, device), table)
    _engine.finish()
    has_failed.set()
    has_read.wait()
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    flush.flush_devices()
    assert got == [12]


@pytest.mark.parametrize("make_optimizer", [torch.optim.Adam, Functional])
def test_a_step_that_fails_after_others_have_followed_is_not_counted(
    device, make_optimizer, monkeypatch
):
    """An accelerator may run out of memory when the host has long gone on."""
    weight, table = torch.ones(2).to(device), torch.ones(3, 2).to(device)
    optimizer = make_optimizer([weight], lr=0.1)
    with monkeypatch.context() as unaware:
        unaware.setattr(UndoLog, "roll_back", lambda *_arguments: None)
        for rows in (GOOD, BAD, GOOD, BAD, GOOD):
            F.embedding(computed(rows, device), table)
            weight.grad = torch.ones(2).to(device)
            optimizer.step()
            _engine.submit_step(device.index)
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    assert optimizer.state[weight]["step"] == 3


def test_a_compiled_optimizer_skips_bad_batches_too(device):
    def compiled_adam(weights, lr):
        optimizer = torch.optim.Adam(weights, lr)
        optimizer.step = torch.compile(optimizer.step, backend="openxla")
        return optimizer

    run = partial(train, batches=[BAD, GOOD, BAD, GOOD], end_step=STEP_ENDS["waits"])
    assert_same(run(device, compiled_adam), run("cpu", torch.optim.Adam))


def test_a_failure_in_pytorchs_kernel_is_skipped_too(device):
    run = partial(
        train,
        make_optimizer=torch.optim.Adam,
        batches=[GOOD, GOOD, BAD, GOOD],
        end_step=STEP_ENDS["waits"],
        look_up=lambda rows, table: table[0].put(rows, table[1, :2]),
    )
    assert_same(run(device), run("cpu"))


def test_steps_that_share_a_graph_stand_up_to_the_failure(device):
    run = partial(train, make_optimizer=torch.optim.Adam, end_step=lambda _loss: None)
    assert_same(run(device, batches=[GOOD, GOOD, BAD]), run("cpu", batches=[GOOD, GOOD, BAD]))


@pytest.mark.parametrize("cuts", [False, True])
def test_writes_before_the_failure_stand_and_those_after_it_are_undone(device, cuts):
    table, before, both, after = (torch.ones(3, 2).to(device) for _ in range(4))
    made = torch.ones(2, device=device)
    for each in (before, both, made):
        each.add_(1)
    F.embedding(computed(BAD, device), table)
    if cuts:
        _engine.submit(device.index)
    for each in (both, after, made):
        each.mul_(10)
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    after += 4
    assert [each.flatten()[0].item() for each in (before, both, made, after)] == [2, 2, 2, 5]


def test_the_earliest_op_is_raised_and_stops_the_step(device):
    table, count = torch.ones(3, 2).to(device), torch.zeros(()).to(device)
    for index in (1, 7, 8, 2, 9):
        F.embedding(computed([index], device), table)
        count += 1
    with pytest.raises(IndexError, match="index 7"):
        torch_xla.sync(wait=True)
    assert count.item() == 1


@pytest.mark.parametrize("look_up", [F.embedding, lambda rows, table: table[rows]])
@pytest.mark.parametrize("compiles", [False, True])
def test_an_op_raises_though_its_result_is_dropped(device, look_up, compiles):
    def drop(rows, table):
        look_up(rows, table)

    table = torch.ones(3, 2).to(device)
    step = torch_xla.compile(drop) if compiles else drop
    step(computed(GOOD, device), table)
    torch_xla.sync(wait=True)
    with pytest.raises(IndexError):  # noqa: PT012  Either call may be the one to learn of it.
        step(computed(BAD, device), table)
        torch_xla.sync(wait=True)


def test_gradients_of_a_failed_step_are_not_added_to(device):
    def accumulate(place):
        torch.manual_seed(0)
        model = TwoBranches(F.embedding).to(place)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for rows, x in zip([GOOD, BAD, GOOD], torch.randn(3, 5, 3), strict=True):
            with contextlib.suppress(IndexError):
                model(x.to(place), computed(rows, place)).backward()
                torch_xla.sync(wait=True)
                optimizer.step()
                optimizer.zero_grad()
        return [*model.parameters()]

    assert_same(accumulate(device), accumulate("cpu"))


def test_one_poisoned_gradient_keeps_every_parameter_from_moving(device):
    model = TwoBranches(F.embedding).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    before = copy.deepcopy([each.detach().cpu() for each in model.parameters()])
    model(torch.randn(5, 3).to(device), computed(BAD, device)).backward()
    _engine.submit_step(device.index)
    optimizer.step()
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    assert_same([each.detach() for each in model.parameters()], before)
    assert not optimizer.state


def test_a_failure_inside_a_closure_leaves_the_count(device):
    model = TwoBranches(F.embedding).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def closure(rows):
        optimizer.zero_grad()
        loss = model(torch.randn(5, 3).to(device), computed(rows, device))
        loss.backward()
        return loss.item()

    optimizer.step(partial(closure, GOOD))
    with pytest.raises(IndexError):
        optimizer.step(partial(closure, BAD))
    optimizer.step(partial(closure, GOOD))
    assert [each["step"].item() for each in optimizer.state.values()] == [2] * 4


def test_updates_stay_in_place_between_ops_that_may_raise(device):
    weight, table = torch.ones(1 << 18).to(device), torch.ones(3, 2).to(device)
    for step in range(3):
        if step == 2:
            met.clear_all()
        first = F.embedding(computed(GOOD, device), table)
        weight += 1
        last = table[computed(GOOD, device)]
        torch_xla.sync(wait=True)
    assert (met.counter_value("DonatedBuffers") or met.counter_value("PluginDonatedBuffers")) == 1
    assert (weight[0] + first.sum() + last.sum()).item() == 12


def random_program(seed, place):
    """Writes among a few tensors, with checks of which some fail, and submissions in between."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    tensors = [torch.randn(2, 4, 3, 3).to(place) for _ in range(4)]
    table, kernel = torch.ones(3, 3).to(place), (torch.randn(4, 4, 1, 1) / 2).to(place)
    writes = [
        lambda a, b, _rows: a.add_(b, alpha=0.5),
        lambda a, _b, _rows: a.tanh_(),
        lambda a, _b, _rows: a.copy_(torch.special.i0e(a)),
        lambda a, _b, rows: a.add_(table[0].put(rows, table[1, :2] / 2)),
        lambda a, b, _rows: a[1].copy_(b[0]),
        lambda a, b, _rows: a.copy_(F.conv2d(b, kernel)),
        lambda a, _b, rows: a.add_(F.embedding(rows, table).mean(0)),
        lambda a, _b, rows: a.sub_(table[rows].mean(0)),
        lambda _a, _b, rows: F.embedding(rows, table),
    ]
    for _step in range(4):
        calls = [
            (draw.choice(writes), *draw.sample(tensors, 2), draw.choice([GOOD, GOOD, BAD]))
            for _ in range(draw.randint(1, 10))
        ]
        cut, has_failed = draw.randint(0, 15), False
        try:
            for index, (write, a, b, rows) in enumerate(calls):
                write(a, b, computed(rows, place))
                if index == cut:
                    _engine.submit(0)
            torch_xla.sync(wait=True)
        except IndexError:
            has_failed = True
        yield has_failed, [each.to("cpu", copy=True) for each in tensors]


@pytest.mark.parametrize("seeds", [100, pytest.param(5000, marks=pytest.mark.full)])
def test_random_writes_and_failures_leave_eagers_values(device, seeds):
    for seed in range(seeds):
        got, want = [*random_program(seed, device)], [*random_program(seed, "cpu")]
        assert_same(got, want, msg=f"seed {seed}")
