"""What replicas do when they are processes: `python process_cases.py FILE [CASE ...]`.

It forks a launch for each case, which spares each an import of PyTorch. The file gets the outcomes,
as a JSON object by the cases' names.
"""

import ctypes
import gc
import json
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from markstep._distributed import colocation, gradient_reduction
from markstep._distributed import network as addresses
from markstep._runtime.native import engine

CASES = {}


def spawn(function, count):
    xmp.spawn(function, nprocs=count, start_method="fork")


def own_launcher(function, count):
    """As Slurm scripts and `mp.spawn` do. Each process gets a free port, and no variables."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    engine.release_host_threads()
    torch.multiprocessing.start_processes(function, (port,), count, start_method="fork")


def case(count, raises=None, launcher=spawn):
    def add(function):
        CASES[function.__name__] = function, count, raises, launcher
        return function

    return add


def values(rank, length=4):
    return (torch.arange(float(length)) + 10 * rank).to("xla")


def reduced(length=1):
    return xm.all_reduce("sum", torch.ones(length).to("xla")).tolist()


def network(norm=nn.Identity):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 8, 3), norm(8), nn.Tanh(), nn.Flatten(), nn.Linear(32, 3)
    return nn.Sequential(*layers)


def trained(model, parts, update, between=lambda loss: None):
    """`parts` picks this model's rows of each batch."""
    device, generator = next(model.parameters()).device, torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    for _ in range(4):
        images = torch.randn(12, 2, 4, 4, generator=generator)
        optimizer.zero_grad()
        loss = model(parts(images).to(device)).square().sum() / 12
        between(loss)
        (loss * (xr.world_size() if device.type == "xla" else 1)).backward()
        update(optimizer)
        torch_xla.sync()
    return [each.detach().cpu() for each in model.parameters()]


def check_training(rank, wrap, update, norms=(nn.Identity, nn.Identity)):
    """The batches differ in size, and the replicas read at different places."""
    cuts = {2: [5], 4: [1, 5, 9]}[xr.world_size()]
    found = trained(
        wrap(network(norms[0]).to("xla")),
        lambda images: images.tensor_split(cuts)[rank],
        update,
        lambda loss: rank % 2 and loss.item(),
    )
    wanted = trained(network(norms[1]), lambda images: images, lambda optimizer: optimizer.step())
    torch.testing.assert_close(found, wanted)
    for other in xm.mesh_reduce("weights", found, list):
        torch.testing.assert_close(other, found, rtol=0, atol=0)


@case(2)
def two_train_as_one(rank):
    check_training(rank, lambda model: model, xm.optimizer_step)


@case(4)
def four_train_as_one(rank):
    check_training(rank, lambda model: model, xm.optimizer_step)
    check_training(rank, lambda model: model, xm.optimizer_step, (xf.SyncBatchNorm, nn.BatchNorm2d))
    facts = xr.process_index(), xr.local_ordinal(), xr.process_count(), xr.global_device_count()
    assert facts == (rank, rank, 4, 4)


@case(2)
def distributed_data_parallel(rank):
    dist.init_process_group("xla", init_method="xla://")
    for as_view in (False, True):
        check_training(
            rank,
            lambda model, view=as_view: nn.parallel.DistributedDataParallel(
                model, gradient_as_bucket_view=view
            ),
            lambda optimizer: optimizer.step(),
        )
    dist.destroy_process_group()
    dist.init_process_group("gloo", init_method="xla://")
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == 2


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.heads = nn.BatchNorm1d(2), nn.ModuleList(nn.Linear(2, 1) for _ in range(2))

    def forward(self, batch, head):
        return self.heads[head](self.norm(batch)).square().sum()


def uneven_run(rank, backend, device, options):
    """Rank 1 runs out of batches two steps early."""
    dist.init_process_group(backend, init_method="xla://")
    model = nn.parallel.DistributedDataParallel(TwoHeads().to(device), find_unused_parameters=True)
    optimizer, stopped = torch.optim.SGD(model.parameters(), 0.01), False
    batches = torch.randn(2, 4, 3, 2)[rank, : 4 - 2 * rank]
    try:
        with model.join(**options):
            for step, batch in enumerate(batches):
                optimizer.zero_grad()
                model(batch.to(device), (step + rank) % 2).backward()
                optimizer.step()
                torch_xla.sync()
    except RuntimeError as error:
        stopped = "exhausted" in str(error)
        if not stopped:
            raise
    state = {name: each.cpu() for name, each in model.state_dict().items()}
    dist.barrier()
    # If DDP were the last to hold a Gloo group, PyTorch 2.11 could deadlock: it would keep the GIL
    # while it waits for Gloo's threads, which need the GIL to free their tensors.
    del model
    gc.collect()
    dist.destroy_process_group()
    return state, stopped


@case(2)
def uneven_inputs_join_as_on_gloo(rank):
    for options in (
        {},
        {"divide_by_initial_world_size": False},
        {"throw_on_early_termination": True},
    ):
        found = uneven_run(rank, "xla", "xla", options)
        torch.testing.assert_close(found, uneven_run(rank, "gloo", "cpu", options))


@case(2)
def a_step_is_one_program(rank):
    model = nn.Sequential(nn.Linear(2100, 2100), nn.Linear(2100, 2100)).to("xla")  # Two buckets.
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        if step == 2:
            xm.wait_device_ops()
            met.clear_all()
        optimizer.zero_grad()
        model(torch.ones(1, 2100).to("xla")).sum().backward()
        xm.optimizer_step(optimizer, barrier=True)
    xm.wait_device_ops()
    assert (met.metric_data("ExecuteTime")[0], met.metric_data("CompileTime")) == (2, None)


def distributed_calls(rank, device):
    """Gives all that the calls of `torch.distributed` produce, in a group of three."""
    seen = []

    def own(length=3):
        seen.append((torch.arange(length) + 10 * rank + 1).to(device))
        return seen[-1]

    def three():
        return [own() + n for n in range(3)]

    for op in ("SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR"):
        dist.all_reduce(own(), getattr(dist.ReduceOp, op), async_op=True).wait()
    dist.broadcast(own(), 2)
    dist.all_gather([own(), own(), own()], own())
    dist.all_gather_into_tensor(own(9), own())
    dist.reduce_scatter_tensor(own(1), own())
    dist.reduce_scatter(own(), three())
    dist.all_to_all_single(own(6), own(6))
    dist.gather(own(), [own(), own(), own()] if rank == 1 else None, 1)
    dist.scatter(own(), three() if rank == 2 else None, 2)
    dist.reduce(own() if rank == 1 else own().clone(), 1)
    ring = [dist.irecv(own(), (rank - 1) % 3), dist.isend(own(), (rank + 1) % 3)]
    for request in ring:
        request.wait()
    group, most = dist.group.WORLD, dist.ReduceOp.MAX  # Its own methods take single tensors too.
    group.allreduce(own(), op=most).wait()
    group.broadcast(own(), root=1).wait()
    group.reduce(own() if rank == 2 else own().clone(), 2, most).wait()
    group.allgather([own(), own(), own()], own()).wait()
    group.gather([own(), own(), own()] if rank == 1 else [], own(), 1).wait()
    group.scatter(own(), three() if rank == 2 else [], 2).wait()
    group.reduce_scatter(own(), three(), most).wait()
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(own(), group=pair)
        dist.broadcast(own(), 2, group=pair)
    objects = [None] * 3
    dist.all_gather_object(objects, "x" * rank)
    dist.barrier()
    return [each.tolist() for each in seen], objects


@case(3)
def process_group_agrees_with_gloo(rank):
    results = []
    for backend, device in (("xla", "xla"), ("gloo", "cpu")):
        dist.init_process_group(backend, init_method="xla://")
        if backend == "xla":
            outputs = [values(0) for _ in range(3)]
            dist.all_to_all(outputs, [values(rank) + n for n in range(3)])
            assert [each[0].item() for each in outputs] == [rank, rank + 10, rank + 20]
        results.append(distributed_calls(rank, device))
        dist.destroy_process_group()
    assert results[0] == results[1]


@case(2)
def a_bad_batch_on_one_changes_no_weight(rank):
    table = nn.Embedding(3, 2).to("xla")
    xm.broadcast_master_param(table)
    before, optimizer = table.weight.tolist(), torch.optim.SGD(table.parameters(), 1.0)
    table(torch.tensor([1]).to("xla") + 5 * rank).sum().backward()
    text = ["rank 1 could not compute its part: .*6 is out of bounds", "6 is out of bounds"][rank]
    xm.optimizer_step(optimizer)
    with pytest.raises((RuntimeError, IndexError), match=text):
        torch_xla.sync(wait=True)
    assert (table.weight.tolist(), reduced()) == (before, [2])


@case(2)
def a_failure_beside_the_gradients_changes_no_weight(rank):
    weight = torch.ones(2).to("xla").requires_grad_()
    optimizer = torch.optim.Adam([weight], 0.5)
    for step in range(3):
        optimizer.zero_grad()
        weight.sum().backward()
        is_bad = step == 1
        with pytest.raises(IndexError if rank else RuntimeError) if is_bad else nullcontext():
            F.embedding(torch.tensor([0]).to("xla") + is_bad * rank, torch.ones(1, 1).to("xla"))
            xm.optimizer_step(optimizer)
            torch_xla.sync(wait=True)
    assert optimizer.state[weight]["step"] == 2
    torch.testing.assert_close(weight.cpu(), torch.zeros(2))


@case(2)
def a_failed_first_step_leaves_no_weights_apart(rank):
    torch.manual_seed(rank)
    table = nn.Embedding(3, 2).to("xla")
    optimizer = torch.optim.SGD(table.parameters(), 1.0)
    wanted = xm.mesh_reduce("first", table.weight, lambda weights: weights[0])
    table(torch.tensor([1]).to("xla") + 5 * rank).sum().backward()
    xm.optimizer_step(optimizer)
    with pytest.raises((RuntimeError, IndexError), match="6 is out of bounds"):
        torch_xla.sync(wait=True)
    optimizer.zero_grad()
    table.weight.sum().backward()
    xm.optimizer_step(optimizer)
    assert torch.equal(table.weight.cpu(), wanted - 1)


@case(2)
def a_failed_first_step_leaves_no_buffers_apart(rank):
    table = nn.Embedding(3, 2).to("xla")
    for device in ("cpu", "xla"):
        table.register_buffer(f"on_{device}", torch.tensor(rank).to(device))
    optimizer = torch.optim.SGD(table.parameters(), 1.0)
    torch_xla.sync(wait=True)
    for is_bad in (True, False):
        optimizer.zero_grad()
        with pytest.raises(IndexError if rank else RuntimeError) if is_bad else nullcontext():
            table(torch.tensor([1]).to("xla") + 5 * rank * is_bad).sum().backward()
            xm.optimizer_step(optimizer)
            torch_xla.sync(wait=True)
    assert [each.item() for each in table.buffers()] == [0, 0]


def listening_addresses():
    sockets = psutil.Process().net_connections()
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def set_variables(rank, port):
    variables = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "localhost", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in variables.items()})


def check_one_job(rank):
    assert (xr.global_ordinal(), xm.is_master_ordinal()) == (rank, rank == 0)
    check_training(rank, lambda model: model, xm.optimizer_step)


@case(2, launcher=own_launcher)
def rank_and_world_size_make_a_replica(rank, port):
    set_variables(rank, port)
    torch_xla.launch(check_one_job)
    dist.init_process_group("gloo")
    assert listening_addresses() == {"127.0.0.1"}
    dist.barrier()


@case(2, launcher=own_launcher)
def variables_and_the_xla_back_end_make_a_replica(rank, port):
    set_variables(rank, port)
    dist.init_process_group("xla")
    check_one_job(rank)
    assert listening_addresses() == {"127.0.0.1"}


def name_this_host(rank, port):
    """Another loopback address stands in for the outward interface."""
    set_variables(rank, port)
    os.environ["MASTER_ADDR"] = "own"
    addresses.resolve = lambda name: "127.0.0.1" if name == "own" else name
    addresses._outward_address = lambda: "127.0.0.9"


@case(2, launcher=own_launcher)
def one_host_that_goes_by_its_name_listens_on_loopback(rank, port):
    name_this_host(rank, port)
    reduced()
    assert listening_addresses() == {"127.0.0.1"}
    xm.rendezvous("checked")


@case(2, launcher=own_launcher)
def a_rank_that_misses_the_roll_call_still_joins(rank, port):
    name_this_host(rank, port)
    colocation._TIMEOUT_SECONDS = 0
    if rank == 0:
        colocation._is_bound = lambda name: False
    dist.init_process_group("xla")
    assert ("127.0.0.9" in listening_addresses()) == (rank == 0)
    dist.barrier()


@case(2)
def an_unused_parameter_leaves_the_step_one_program(rank):
    gradient_reduction._STORE_TIMEOUT_SECONDS = 60
    used, unused = (torch.ones(2).to("xla").requires_grad_() for _ in range(2))
    optimizer = torch.optim.SGD([used, unused], 0.5)
    torch_xla.sync(wait=True)
    met.clear_all()
    for _ in range(6):
        optimizer.zero_grad()
        (used * rank).sum().backward()
        xm.optimizer_step(optimizer)
        torch_xla.sync(wait=True)
    assert met.metric_data("ExecuteTime")[0] == 6
    assert (used.tolist(), unused.grad) == ([-0.5] * 2, None)


@case(2, launcher=own_launcher)
def a_gloo_group_makes_a_replica(rank, port):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    check_one_job(rank)


@case(2)
def listens_on_loopback_with_cores_apart(rank):
    reduced()
    dist.init_process_group("xla")  # With `env://`, PyTorch opens a store of its own.
    assert listening_addresses() == {"127.0.0.1"}
    first, second = xm.mesh_reduce("cores", os.sched_getaffinity(0), list)
    if len(os.sched_getaffinity(os.getppid())) > 1:
        assert not first & second
    assert torch.get_num_threads() <= len(first)


TURNS = xmp.MpSerialExecutor()


@case(2)
def takes_turns_and_forks_workers(rank):
    reduced()
    spans = xm.mesh_reduce(
        "spans", TURNS.run(lambda: (time.time(), time.sleep(0.1), time.time())), sorted
    )
    assert spans[0][2] <= spans[1][0]
    pending = xm.all_reduce("sum", values(rank))
    torch_xla.sync()
    assert [each.item() for each in torch.utils.data.DataLoader(range(2), num_workers=1)] == [0, 1]
    assert pending[0].item() == 10


@case(
    3,
    raises=r"(?s)^KeyError: 'lost'.*rank 0 then.*all_reduce\(sum\) cannot finish: "
    "rank 2 raised KeyError",
)
def one_raises(rank):
    reduced()
    if rank == 2:
        raise KeyError("lost")
    reduced()


@case(2, raises="(?s)^KeyError.*rank 1 raised KeyError")
def one_raises_before_any_collective(rank):
    {0: reduced}[rank]()


@case(
    3,
    raises=r"(?s)rank 1 was killed by SIGKILL"
    r"(.*all_reduce\(sum\) cannot finish: rank 1 is gone){2}",
)
def one_is_killed(rank):
    reduced()
    xm.rendezvous("all have it")
    if rank == 1:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    reduced()


@case(3, raises=r"(?s)(all_reduce\(sum\) cannot finish: rank 0 has already returned.*){2}")
def one_leaves_early(rank):
    for _ in range(1 + bool(rank)):
        reduced()


@case(2, raises="send.from 1 to 0.* cannot finish: rank 1 has already returned")
def a_sender_leaves_early(rank):
    dist.init_process_group("xla", init_method="xla://")
    if rank == 0:
        dist.recv(torch.ones(1), 1)


@case(
    3, raises=r"(?s)(out of step: (?=[^\n]*rank 2 is in all_gather)(?=[^\n]*is in all_reduce).*){3}"
)
def one_calls_another_collective(rank):
    xm.all_gather(values(rank)).cpu() if rank == 2 else reduced()


@case(2, raises=r"^ValueError: .*rank 1 gave f32\[2\]")
def one_gives_another_shape(rank):
    reduced(1 + rank)


@case(3, raises=r"(?s)(cannot finish: rank 1 has not answered rank . in 0.5 s.*){3}")
def one_is_silent(rank):
    xm.rendezvous("ready")
    dist.init_process_group("xla", init_method="xla://", timeout=timedelta(seconds=0.5))
    time.sleep(2 * (rank == 1))
    reduced()


@case(2, raises="^IndexError")
def the_last_step_of_one_fails(rank):
    F.embedding(torch.tensor([0]).to("xla") + rank, torch.ones(1, 1).to("xla"))


@case(2, raises="closure failed: ZeroDivisionError")
def the_last_closure_of_one_fails(rank):
    xm.add_step_closure(lambda: 1 / rank, run_async=True)


def refuse_new_threads():
    """Gives them a stack that no system grants."""
    library, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    library.pthread_attr_init(attributes)
    library.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60))
    assert library.pthread_setattr_default_np(attributes) == 0


@case(2, raises="^RuntimeError: rank 0 cannot start a thread for its collectives")
def one_is_refused_a_thread(rank):
    dist.init_process_group("xla", init_method="xla://")
    tensor = values(rank).add(1)
    torch_xla.sync(wait=True)
    if rank == 0:
        refuse_new_threads()
    assert reduced() == [2]
    dist.recv(tensor, 0) if rank else dist.send(tensor, 1)


def outcome(function, count, _, launcher):
    try:
        launcher(function, count)
    except Exception as error:
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        return {"error": "\n".join(lines), "trace": "".join(traceback.format_exception(error))}
    finally:
        assert not psutil.Process().children(recursive=True)
    return {"error": None, "trace": ""}


if __name__ == "__main__":
    # A parent that has used the device and OpenMP, and modules that each child would import.
    (torch.ones(512, 512).exp().to("xla") + 1).sum().item()
    torch.optim.SGD([torch.ones(1)], 0.1).step()
    chosen = sys.argv[2:] or CASES
    Path(sys.argv[1]).write_text(json.dumps({name: outcome(*CASES[name]) for name in chosen}))
