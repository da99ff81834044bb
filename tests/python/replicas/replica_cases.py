"""Replicas on threads. Run with `CPU_NUM_DEVICES=4 pytest replica_cases.py`."""

import io
import itertools
import os
import signal
import sys
import threading

import pytest
import torch
from torch import nn

import markstep
import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.distributed.data_parallel as dp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.runtime as xr
from markstep._cli import main

PAIRS = [[0, 2], [3, 1]]


def on_replicas(function, count=2, batches=()):
    """Returns `function(ordinal, loader)` of each replica."""
    parallel = dp.DataParallel(nn.Identity(), xm.get_xla_supported_devices(count))
    return parallel(lambda _, loader, *__: function(xm.get_ordinal(), loader), batches)


def own_values(ordinal):
    return (torch.arange(4) + 10 * ordinal).to("xla")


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


def test_sync_batch_norm_equals_batch_norm_on_the_joined_batch():
    images, layer = torch.randn(8, 2, 3, 3) + 3, nn.Conv2d(2, 4, 1, bias=False)

    def loop(model, loader, *_):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for batch in loader:
            model(batch).exp().mean().backward()
            xm.optimizer_step(optimizer)
        return xm._maybe_convert_to_cpu([*model.parameters(), model[1].running_mean])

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

    assert on_replicas(read, batches=torch.arange(101))[0] == 50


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
