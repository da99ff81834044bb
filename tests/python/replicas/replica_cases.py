"""Replicas on threads. Run with `CPU_NUM_DEVICES=4 pytest replica_cases.py`."""

import io
import itertools
import os
import pickle
import signal
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import markstep
import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.distributed.data_parallel as dp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.runtime as xr
from markstep._cli import main
from markstep._distributed import gradient_reduction

PAIRS = [[0, 2], [3, 1]]


def on_replicas(function, count=2, batches=()):
    """Returns `function(ordinal, loader)` of each replica."""
    parallel = dp.DataParallel(nn.Identity(), xm.get_xla_supported_devices(count))
    return parallel(lambda _, loader, *__: function(xm.get_ordinal(), loader), batches)


def own_values(ordinal):
    return (torch.arange(4) + 10 * ordinal).to("xla")


def scattered_into(output, x):
    assert xm.reduce_scatter("sum", x, 1, 0, 2, output=output) is output
    return output


def in_place(collective):
    def call(values):
        tensors = [values, values.float().view(2, 2).t(), values[:0].clone()]
        collective(tensors)
        return torch.cat([tensors[0], tensors[1][0].long()])

    return call


COLLECTIVES = {
    "sum": (lambda x: xm.all_reduce("sum", x), [[10, 12, 14, 16]] * 2),
    "scaled": (lambda x: xm.all_reduce("sum", x.bfloat16(), 0.5), [[5, 6, 7, 8]] * 2),
    "scaled-integers": (
        lambda x: xm.all_reduce("sum", x[0] + 2**60, 3.0),
        [3 * (2**61 + 10)] * 2,
    ),
    "halved-integers": (lambda x: xm.all_reduce("sum", x[0] + 2**40, 0.5), [2**40 + 5] * 2),
    "mul": (lambda x: xm.all_reduce(xm.REDUCE_MUL, x), [[0, 11, 24, 39]] * 2),
    "min": (lambda x: xm.all_reduce(xm.REDUCE_MIN, x), [[0, 1, 2, 3]] * 2),
    "max": (lambda x: xm.all_reduce(xm.REDUCE_MAX, x[1]), [11] * 2),
    "and": (lambda x: xm.all_reduce(xm.REDUCE_AND, x > 1), [[False, False, True, True]] * 2),
    "or": (lambda x: xm.all_reduce(xm.REDUCE_OR, x), [[10, 11, 14, 15]] * 2),
    "list": (in_place(lambda xs: xm.all_reduce("sum", xs)), [[10, 12, 14, 16, 10, 14]] * 2),
    "broadcast": (
        in_place(lambda xs: xm.collective_broadcast(xs, 1)),
        [[10, 11, 12, 13, 10, 12]] * 2,
    ),
    "groups": (lambda x: xm.all_reduce("sum", x[0], groups=PAIRS), [20, 40, 20, 40]),
    "gather": (lambda x: xm.all_gather(x.view(2, 2), 1), [[[0, 1, 10, 11], [2, 3, 12, 13]]] * 2),
    "gather-groups": (lambda x: xm.all_gather(x[0], groups=PAIRS), [[0, 20], [30, 10]] * 2),
    "gather-output": (lambda x: xm.all_gather(x[:1], output=x[2:]), [[0, 10]] * 2),
    "gather-list": (lambda x: xm.all_gather_bucketized([x, x[3:]])[1], [[3, 13]] * 2),
    "scatter": (lambda x: xm.reduce_scatter("sum", x, 2, 0, 2), [[20, 24], [28, 32]]),
    "scatter-output": (lambda x: scattered_into(x[2:], x), [[10, 12], [14, 16]]),
    "scatter-resized-output": (lambda x: scattered_into(x[:1], x), [[10, 12], [14, 16]]),
    "scatter-list": (
        lambda x: xm.reduce_scatter_bucketized("max", [x], 1, 0, 2)[0],
        [[10, 11], [12, 13]],
    ),
    "all-to-all": (lambda x: xm.all_to_all(x, 0, 0, 2), [[0, 1, 10, 11], [2, 3, 12, 13]]),
    "permute": (lambda x: xm.collective_permute(x[1], [[0, 1], [1, 2]]), [0, 1, 11]),
}


@pytest.mark.parametrize(("collective", "expected"), COLLECTIVES.values(), ids=COLLECTIVES)
def test_collective(collective, expected):
    results = on_replicas(lambda n, _: collective(own_values(n)), len(expected))
    assert [result.tolist() for result in results] == expected
    assert [result.get_device() for result in results] == list(range(len(expected)))


def test_an_output_of_another_form_is_refused(device):
    x = torch.ones(2).to(device)
    with pytest.raises(TypeError, match="`output` must be a list of tensors"):
        xm.reduce_scatter("sum", [x], 1, 0, 1, output=x)
    with pytest.raises(TypeError, match="`output` must be a tensor"):
        xm.all_gather(x, output=[x])
    with pytest.raises(ValueError, match="`output` has 2 tensors, but `input` has 1"):
        xm.reduce_scatter("sum", [x], 1, 0, 1, output=[x, x])


def test_a_changing_scale_compiles_nothing():
    def scaled_sums(ordinal, _):
        sums, programs = [], []
        for scale in (1, 2, 0.5, 3):
            value = torch.full((2,), scale + ordinal + 0.0).to(torch_xla.device())
            sums.append(xm.all_reduce("sum", value, scale).tolist()[0])
            programs.append(xr.get_num_cached_compilation_graph())
        return sums, programs[-1] - programs[0]

    assert on_replicas(scaled_sums) == [([3, 10, 1, 21], 0)] * 2


def test_a_collectives_result_is_restored_after_a_later_failure():
    def restored(ordinal, _):
        values = [own_values(ordinal).float(), own_values(ordinal).float().view(1, 1, 2, 2)]
        xm.all_reduce("sum", values)
        F.embedding(own_values(1).clone(), values[0][:, None])
        for value in values:
            value.mul_(2)
        with pytest.raises(IndexError):
            torch_xla.sync(wait=True)
        return [value.flatten().tolist() for value in values]

    assert on_replicas(restored) == [[[10, 12, 14, 16]] * 2] * 2


@pytest.mark.parametrize("size", [4, 300_000])
def test_a_collectives_result_is_restored_after_a_failure_inside_an_update(size):
    def restored(ordinal, _):
        totals = [
            torch.ones(size, dtype=each).to("xla") * 3 for each in (torch.double, torch.float)
        ]
        weight = torch.ones(4, 2).to("xla")

        class Failing(torch.optim.Optimizer):
            def step(self):
                totals[1].mul_(2)
                weight.sub_(F.embedding(own_values(1).clone(), weight))

        xm.all_reduce("sum", totals)
        Failing([weight], {}).step()
        with pytest.raises(IndexError):
            torch_xla.sync(wait=True)
        return [each[-1].item() for each in totals]

    assert on_replicas(restored) == [[6, 6]] * 2


def test_every_replica_gets_the_same_bits():
    values = torch.randn(4, 1000)
    sums = on_replicas(lambda n, _: xm.all_reduce("sum", values[n].to("xla")).cpu(), 4)
    assert all(torch.equal(total, values[0] + values[1] + values[2] + values[3]) for total in sums)


def test_identity_of_a_replica():
    def loop(model, loader, device, context):
        places = xm.get_ordinal(), xr.global_ordinal(), xr.local_ordinal(), xm.get_local_ordinal()
        assert (xm.xrt_world_size(), xr.world_size()) == (2, 2)
        assert device == context.device == torch_xla.device() == model.weight.device
        return device.index, set(places), xm.is_master_ordinal()

    threads = torch.get_num_threads()
    results = dp.DataParallel(nn.Linear(1, 1), ["xla:3", "xla:1"])(loop, [])
    assert results == [(3, {0}, True), (1, {1}, False)]
    assert (xr.world_size(), torch.get_num_threads()) == (1, threads)


def test_set_replication():
    def suspend(ordinal, _):
        xm.set_replication("xla", [])
        alone = xr.world_size()
        xm.set_replication("xla", ["xla:0", "xla:1"])
        return alone, xr.world_size()

    assert on_replicas(suspend) == [(1, 2)] * 2
    xm.set_replication("xla:0", xm.get_xla_supported_devices())
    assert (xr.world_size(), xm.rendezvous("alone", b"x")) == (1, [b"x"])


def test_python_values_and_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XLA_METRICS_FILE", str(tmp_path / "metrics"))

    def share(ordinal, _):
        xm.master_print("from", ordinal)
        xm.save(ordinal, tmp_path / "saved")
        return (
            xm.rendezvous("bytes", bytes([ordinal])),
            xm.mesh_reduce("mixed", (own_values(ordinal)[1], "a"), lambda all: repr(all[1])),
            xm.do_on_ordinals(lambda x: x.device.type, (own_values(ordinal),), ordinals=(1,)),
        )

    common = [b"\0", b"\1"], "(tensor(11), 'a')"
    assert on_replicas(share) == [(*common, None), (*common, "cpu")]
    assert (capsys.readouterr().out, torch.load(tmp_path / "saved")) == ("from 0\n", 0)
    assert sorted(os.listdir(tmp_path)) == ["metrics.0", "saved"]


def test_broadcast_master_param():
    def loop(model, *_):
        model.running_mean += 1 + xm.get_ordinal()
        model.weight.data *= 2 + xm.get_ordinal()
        xm.broadcast_master_param(model)
        return model.running_mean.item(), model.weight.item()

    assert dp.DataParallel(nn.BatchNorm1d(1))(loop, []) == [(1, 2)] * 4


def test_differentiable_collectives():
    weight, inputs = torch.randn(3, 4), torch.randn(2, 4, 6)

    def differentiate(ordinal, _):
        value = own_values(ordinal).float().requires_grad_()
        gathered = xf.all_gather(value) * torch.arange(8).to("xla")
        (gathered.sum() + xf.all_reduce("sum", value, 0.5).sum()).backward()
        own_columns = weight.chunk(2, dim=1)[ordinal].to("xla")
        return value.grad.tolist(), xf.distributed_mm(own_columns, inputs[ordinal].to("xla"), 2)

    gradients, products = zip(*on_replicas(differentiate), strict=True)
    assert gradients == ([0.5, 1.5, 2.5, 3.5], [4.5, 5.5, 6.5, 7.5])
    torch.testing.assert_close(torch.stack([each.cpu() for each in products]), weight @ inputs)


def test_gradients_of_distributed_mm_are_those_of_the_whole_product():
    whole, inputs = torch.randn(3, 6, requires_grad=True), torch.randn(3, 6, 5, requires_grad=True)
    (whole @ inputs).square().sum().backward()

    def differentiate(ordinal, _):
        parts = whole.chunk(3, dim=1)[ordinal], inputs[ordinal]
        w, x = (each.detach().to("xla").requires_grad_() for each in parts)
        xf.distributed_mm(w, x, split=2).square().sum().backward()
        return w.grad.cpu(), x.grad.cpu()

    wanted = list(zip(whole.grad.chunk(3, dim=1), inputs.grad, strict=True))
    torch.testing.assert_close(on_replicas(differentiate, 3), wanted)


def test_gradient_of_a_product_with_a_zero_factor():
    def differentiate(ordinal, _):
        value = own_values(ordinal).float().requires_grad_()
        xf.all_reduce("mul", value).sum().backward()
        return value.grad.tolist()

    assert on_replicas(differentiate) == [[10, 11, 12, 13], [0, 1, 2, 3]]


def averaged_as_accelerate_does(optimizer):
    xm.all_reduce("sum", xm._fetch_gradients(optimizer), scale=1 / xr.world_size())
    optimizer.step()


def averaged_as_lightning_does(optimizer):
    optimizer.step(lambda: xm.reduce_gradients(optimizer))


UPDATES = [xm.optimizer_step, averaged_as_accelerate_does, averaged_as_lightning_does]


@pytest.mark.parametrize("update", UPDATES)
def test_replicas_that_use_different_parameters_train_one_model(update):
    # By step and replica. Nobody uses the last expert, so weight decay must leave it alone.
    choices = [([0], [1]), ([0, 1], []), ([1], [1]), ([0, 1, 2], [2]), ([], [])]
    start = torch.randn(4, 3)

    def train(device, ordinals, update):
        # Only the first replica starts from the right weights.
        experts = [(row + ordinals[0]).to(device).requires_grad_() for row in start]
        optimizer = torch.optim.SGD(experts, 0.1, momentum=0.9, weight_decay=0.1)
        for step in choices:
            optimizer.zero_grad()
            for ordinal in ordinals:
                for index in step[ordinal]:
                    (experts[index].sum() * (1 + ordinal) / len(ordinals)).backward()
            update(optimizer)
        return [each.detach().cpu() for each in experts]

    wanted = train("cpu", [0, 1], lambda optimizer: optimizer.step())
    torch.testing.assert_close(on_replicas(lambda n, _: train("xla", [n], update)), [wanted] * 2)


def test_weights_agree_within_each_group_and_when_added_later():
    def train(ordinal, _):
        weights = [torch.tensor(n + 10.0 * ordinal).to("xla").requires_grad_() for n in range(2)]
        optimizer = torch.optim.SGD(weights[:1], 1.0)
        xm.optimizer_step(optimizer, groups=PAIRS)
        optimizer.add_param_group({"params": weights[1:]})
        xm.optimizer_step(optimizer, groups=PAIRS)
        return [each.item() for each in weights]

    assert on_replicas(train, 4) == [[0, 1], [30, 31]] * 2


def layer_of(ordinal):
    layer = nn.Linear(2, 2)
    nn.init.constant_(layer.weight, ordinal + 1)
    nn.init.zeros_(layer.bias)
    return layer.to("xla")


def test_parameter_that_no_replica_uses_does_not_cut_the_step(monkeypatch):
    monkeypatch.setattr(gradient_reduction, "_STORE_TIMEOUT_SECONDS", 60)

    def train(ordinal, _):
        used, rare, unused = (layer_of(ordinal) for _ in range(3))
        optimizer = torch.optim.Adam(nn.ModuleList([used, rare, unused]).parameters())
        for step in range(7):
            optimizer.zero_grad()
            hidden = used(torch.ones(2, device="xla"))
            (rare(hidden) if (step, ordinal) == (5, 1) else hidden).sum().backward()
            xm.optimizer_step(optimizer)
            assert torch.ops.markstep._is_pending(hidden)
            torch_xla.sync()
        return optimizer.state[rare.bias]["step"].item(), unused.bias in optimizer.state

    assert on_replicas(train) == [(1, False)] * 2


def test_replica_that_reads_a_collective_before_its_step_is_not_kept_waiting():
    def train(ordinal, _):
        model = nn.Sequential(layer_of(ordinal), layer_of(ordinal).requires_grad_(False))
        unused = layer_of(ordinal)
        optimizer = torch.optim.SGD([*model[0].parameters(), *unused.parameters()], 0.1)
        for _ in range(2):
            loss = model(torch.ones(2, device="xla")).sum()
            loss.backward()
            total = xm.all_reduce("sum", loss)
            if ordinal == 0:
                total.item()
            xm.optimizer_step(optimizer, barrier=True)
        return unused.bias.grad, model[1].weight.sum().item()

    assert on_replicas(train) == [(None, 4)] * 2


def test_a_read_after_a_collective_leaves_later_cheap_values_pending():
    def run(ordinal, _loader):
        total = xm.all_reduce(xm.REDUCE_SUM, torch.full((64, 64), ordinal + 1.0, device="xla"))
        doubled = (total @ total) * 2
        halved = doubled / 4
        read = halved.max().item()
        return (
            read,
            torch.ops.markstep._is_pending(halved),
            xm.all_reduce("sum", halved).max().item(),
        )

    assert on_replicas(run) == [(288, True, 576)] * 2


def test_lazy_module_joins_once_it_has_run():
    def train(ordinal, _):
        model = nn.ModuleList([layer_of(ordinal), nn.LazyLinear(2, device="xla")])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for layer in model:
            layer(torch.ones(2, device="xla")).sum().backward()
            nn.init.constant_(layer.bias, ordinal)
            xm.optimizer_step(optimizer, barrier=True)
        return [each.tolist() for each in model.parameters()]

    first, second = on_replicas(train)
    assert first == second


def test_whole_model_agrees_and_nothing_else_changes():
    def train(ordinal, _):
        backbone, head, local, unrelated, private = (layer_of(ordinal) for _ in range(5))
        backbone.register_buffer("scale", torch.full((1,), ordinal + 1, device="xla").expand(4))
        backbone.register_buffer("cache", torch.ones(ordinal + 1, device="xla"))
        model = nn.Sequential(backbone.requires_grad_(False), nn.Sequential(head), local)
        _wrapper = nn.ModuleList([model, private]) if ordinal else None
        _local_optimizer = torch.optim.SGD(local.parameters(), 0.1)
        model(torch.ones(2, device="xla")).sum().backward()
        xm.optimizer_step(torch.optim.SGD(head.parameters(), 0.1))
        tensors = backbone.weight, backbone.scale, local.weight, unrelated.weight, private.weight
        return [each.sum().item() for each in tensors]

    assert on_replicas(train) == [[4, 4, 4, 4, 4], [4, 4, 8, 8, 8]]


def test_modules_that_cannot_be_paired_must_agree_already():
    def train(start):
        head = layer_of(0)
        _models = [nn.Sequential(layer_of(start + n), head) for n in range(2)]
        xm.optimizer_step(torch.optim.SGD(head.parameters(), 0.1))

    on_replicas(lambda *_: train(0))
    with pytest.raises(RuntimeError, match=r"differ in Sequential\.0\.weight"):
        on_replicas(lambda ordinal, _: train(ordinal))


def test_parameters_that_replace_as_many_others_agree():
    def train(ordinal, _):
        optimizer = torch.optim.SGD(layer_of(ordinal).parameters(), 0.1)
        xm.optimizer_step(optimizer)
        optimizer.param_groups[0]["params"][:] = layer_of(ordinal).parameters()
        xm.optimizer_step(optimizer)
        return optimizer.param_groups[0]["params"][0].sum().item()

    assert on_replicas(train) == [4, 4]


class StepsBeforeItsClosure(torch.optim.SGD):
    def step(self, closure):
        super().step()
        return super().step(closure)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda weights: torch.optim.Adam(weights, 0.1),
        lambda weights: torch.optim.LBFGS(weights, max_iter=3, line_search_fn="strong_wolfe"),
        lambda weights: StepsBeforeItsClosure(weights, 0.1),
    ],
    ids=["adam", "lbfgs", "own"],
)
def test_closure_is_averaged_each_time_it_runs(make_optimizer):
    rows = torch.randn(2, 5, 3, dtype=torch.float64)

    def train(batch):
        weight = torch.ones(3, dtype=batch.dtype, device=batch.device, requires_grad=True)
        optimizer = make_optimizer([weight])

        def closure():
            optimizer.zero_grad()
            loss = (batch @ weight - 1).square().mean()
            loss.backward()
            return loss

        closure()
        loss = xm.optimizer_step(optimizer, optimizer_args={"closure": closure})
        return weight.detach().cpu(), loss.item()

    found = on_replicas(lambda n, _: train(rows[n].to("xla")))
    torch.testing.assert_close(found, [train(rows)] * 2)


def test_replicas_that_freeze_different_parameters_are_refused():
    def train(ordinal, _):
        weights = [torch.ones(2).to("xla").requires_grad_(n == ordinal) for n in range(2)]
        sum(weights).sum().backward()
        xm.optimizer_step(torch.optim.SGD(weights, 1.0))

    with pytest.raises(RuntimeError, match=r"out of step.*frozen"):
        on_replicas(train)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"XRT_SHARD_WORLD_SIZE": "2"}, "XRT_SHARD_WORLD_SIZE divides the data among 2"),
        ({"WORLD_SIZE": "2", "RANK": "1"}, "cannot run more on threads"),
    ],
)
def test_threads_that_are_only_part_of_a_job_are_refused(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=message):
        on_replicas(lambda n, _: xm.optimizer_step(torch.optim.SGD([own_values(n)], 1.0)))


@dataclass
class Score:
    value: int


def test_a_peers_class_is_rebuilt_only_if_this_replica_knows_it():
    def share(values):
        return on_replicas(lambda n, _: xm.mesh_reduce("scores", values[n], list))

    assert share([Score(0), Score(1)]) == [[Score(0), Score(1)]] * 2
    with pytest.raises(pickle.UnpicklingError, match=r"rank 1 sent .*Score.*add_safe_globals"):
        share([None, Score(1)])
    with torch.serialization.safe_globals([Score]):
        assert share([None, Score(1)]) == [[None, Score(1)]] * 2


def test_sync_batch_norm_equals_batch_norm_on_the_joined_batch():
    images, layer = torch.randn(8, 2, 3, 3) + 3, nn.Conv2d(2, 4, 1, bias=False)

    def loop(model, loader, *_):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for batch in loader:
            model(batch).exp().mean().backward()
            xm.optimizer_step(optimizer)
        evaluated = model.eval()(images.to(batch.device))
        return xm._maybe_convert_to_cpu([*model.parameters(), evaluated])

    joined = dp.DataParallel(nn.Sequential(layer, nn.BatchNorm2d(4)), [])
    shared = dp.DataParallel(nn.Sequential(layer, xf.SyncBatchNorm(4)), ["xla:0", "xla:1"])
    torch.testing.assert_close(shared(loop, images.chunk(2)), joined(loop, [images]) * 2)


def fail(ordinal):
    raise ValueError(f"replica {ordinal} is broken")


def reduce(size=1):
    xm.all_reduce("sum", torch.ones(size).to("xla"))


MISBEHAVIOUR = {
    "raises": (lambda n, _: fail(n) if n else reduce(), ValueError, "replica 1 is broken"),
    "raises-while-others-read": (
        lambda n, loader: fail(n) if n else sum(1 for _ in loader),
        ValueError,
        "replica 1 is broken",
    ),
    "exits": (lambda n, _: reduce() if n else sys.exit(3), SystemExit, "3"),
    "returns": (lambda n, _: n and reduce(), RuntimeError, "rank 0 has already returned"),
    "other-call": (lambda n, _: reduce() if n else xm.rendezvous("a"), RuntimeError, "out of step"),
    "other-tag": (lambda n, _: xm.rendezvous(str(n)), RuntimeError, "out of step"),
    "other-shape": (lambda n, _: reduce(n + 1), ValueError, r"rank 1 gave f32\[2\]"),
    "last-closure": (
        lambda n, _: xm.add_step_closure(lambda: n and fail(n), run_async=True),
        RuntimeError,
        "replica 1 is broken",
    ),
    "bad-groups": (
        lambda n, _: xm.all_gather(own_values(n), groups=[[0]]),
        ValueError,
        "groups must hold each",
    ),
}


@pytest.mark.parametrize(("function", "kind", "text"), MISBEHAVIOUR.values(), ids=MISBEHAVIOUR)
def test_misbehaving_replica_is_an_error_and_no_hang(function, kind, text):
    with pytest.raises(kind, match=text):
        on_replicas(function, batches=itertools.repeat(torch.ones(1)))
    assert on_replicas(lambda n, _: xm.mesh_reduce("works again", n, sum)) == [1, 1]


def test_interrupt_stops_the_replicas():
    def loop(ordinal, loader):
        for step, _ in enumerate(loader):
            reduce()
            if (ordinal, step) == (0, 3):
                os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        on_replicas(loop, batches=itertools.repeat(torch.ones(1)))
    for thread in threading.enumerate():
        if thread.name.startswith("markstep-replica"):
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.parametrize("waits", [False, True])
def test_replica_that_stops_reading_holds_no_other_up(waits):
    def read(ordinal, loader):
        count = sum(1 for _ in itertools.islice(loader, 1 if ordinal else None))
        return xm.mesh_reduce("counts", count, max) if waits else count

    assert on_replicas(read, batches=torch.arange(101))[0] == 51


@pytest.mark.parametrize("count", [3, 7, 8])
def test_pass_without_collectives_gets_its_last_round(count):
    def evaluate(ordinal, loader):
        reduce()  # Those before and after the pass do not count.
        seen = [batch.item() for batch in loader]
        reduce()
        assert len(seen) == len(loader)
        return seen

    wanted = [list(range(ordinal, count, 4)) for ordinal in range(4)]
    assert on_replicas(evaluate, 4, torch.arange(count)) == wanted


def test_pass_with_collectives_drops_its_last_round():
    def train(ordinal, loader):
        return [xm.all_reduce("sum", batch).item() for batch in loader], len(loader)

    assert on_replicas(train, 4, torch.arange(7)) == [([6], 1)] * 4


def test_source_may_reuse_its_buffers():
    def batches():
        on_host, on_device, array = torch.zeros(1), torch.zeros(1, device="xla:0"), np.zeros(1)
        for number in range(4):
            array[0] = number
            yield on_host.fill_(number), on_device.fill_(number), array

    def read(ordinal, loader):
        return [{each.item() for each in batch} for batch in loader]

    assert on_replicas(read, batches=batches()) == [[{0}, {2}], [{1}, {3}]]


def test_stream_loses_no_batch_between_calls():
    def read(ordinal, loader):
        return list(itertools.islice(loader, 2))

    stream = itertools.count()
    seen = [on_replicas(read, batches=stream) for _ in range(2)]
    assert seen == [[[0, 2], [1, 3]], [[4, 6], [5, 7]]]


def test_replica_whose_thread_is_refused_stops_the_others(monkeypatch):
    start = threading.Thread.start

    def start_unless_second(thread):
        if thread.name == "markstep-replica-1":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_unless_second)
    with pytest.raises(RuntimeError, match="can't start new thread"):
        on_replicas(lambda n, _: reduce())
    monkeypatch.undo()
    assert on_replicas(lambda n, _: xm.mesh_reduce("works again", n, sum)) == [1, 1]


def test_one_thread_drains_the_devices_in_turn():
    loader = pl.ParallelLoader(torch.arange(60), ["xla:0", "xla:1"])
    read = [[batch.item() for batch in loader.per_device_loader(n)] for n in range(2)]
    assert read == [list(range(0, 60, 2)), list(range(1, 60, 2))]


def test_throughput_sums_over_replicas_with_different_step_counts():
    log = io.StringIO()

    def measure(ordinal, _):
        meter = markstep.Throughput(warmup_steps=1, log=log)
        for _ in range([4, 2, 0][ordinal]):
            meter.step(10)
        return meter.finish(), sum(meter._latencies)

    results, durations = zip(*on_replicas(measure, 3), strict=True)
    assert results[0] == results[1] == results[2]
    assert results[0]["train_throughput"] == pytest.approx(40 / max(durations))
    assert (log.getvalue().count("batch_samplesps"), log.getvalue().count("throughput")) == (3, 1)


def test_train_command_on_two_replicas_equals_one_on_the_joined_batch(tmp_path):
    pytest.importorskip("timm")

    def weights(replicas, batch_size):
        path = tmp_path / str(replicas)
        flags = (
            "--model test_convnext --fake-data --image-size 32 --epochs 1 --lr 0.01 --checkpoint"
        )
        sizes = ["--num_cores", str(replicas), "--batch_size", str(batch_size)]
        assert main(["train", *sizes, *flags.split(), str(path)]) == 0
        return torch.load(path)["model"]

    torch.testing.assert_close(weights(2, 2), weights(1, 4), rtol=1e-3, atol=1e-5)


def test_train_command_resumes_each_replica_exactly(tmp_path):
    def train(name, epochs):
        flags = (
            "--replicas 2 --batch-size 128 --schedule constant --warmup-epochs 0 --optimizer adam"
        )
        arguments = [*flags.split(), "--resume", "--checkpoint", str(tmp_path / name)]
        assert main(["train", *arguments, "--epochs", str(epochs)]) == 0
        saved = torch.load(tmp_path / name)
        return saved["model"], saved["replicas"]

    train("broken", 1)
    torch.testing.assert_close(train("broken", 2), train("whole", 2), rtol=0, atol=0)


def test_train_command_refuses_more_replicas_than_devices(capsys):
    assert main(["train", "--replicas", "5"]) == 1
    assert "cannot start 5 replicas: the device count is 4" in capsys.readouterr().err


@pytest.mark.parametrize("broadcasts", [False, True])
def test_the_root_of_a_broadcast_rounds_a_norm_of_the_weights_as_the_others_do(broadcasts):
    def train(ordinal, _):
        generator = torch.Generator().manual_seed(ordinal)
        weights = [torch.randn(48, 32, 2, 2, generator=generator).to("xla") for _ in range(8)]
        if broadcasts:
            xm.collective_broadcast(weights)
        optimizer = torch.optim.SGD([each.requires_grad_() for each in weights], 0.1)
        for each in weights:
            each.grad = torch.ones_like(each)
        xm.reduce_gradients(optimizer) if broadcasts else xm.optimizer_step(optimizer)
        return torch.stack([each.detach().square().sum() for each in weights]).tolist()

    first, second = on_replicas(train)
    assert first == second
