"""The executor: what waits, what does not, and what a failure poisons."""

import contextlib
import textwrap
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from eager_check import samples
from subprocesses import run_python


def run_script(source):
    prelude = "import os, signal, threading, time, torch, torch_xla\n"
    return run_python("-c", prelude + textwrap.dedent(source), timeout=60)


def test_nothing_runs_before_a_sync_and_all_has_run_after_a_wait(device):
    torch_xla.sync(wait=True)
    runs = samples("ExecuteTime")
    result = torch.ones(3, device=device) * 2
    xm.wait_device_ops()
    assert samples("ExecuteTime") == runs
    torch_xla.sync()
    xm.wait_device_ops()
    assert samples("ExecuteTime") == runs + 1
    assert result.tolist() == [2, 2, 2]
    torch_xla.sync(wait=True)
    assert samples("ExecuteTime") == runs + 1


def test_sync_returns_before_the_work_is_done():
    done = run_script("""
        import torch_xla.debug.metrics as met
        x = torch.eye(1500).to("xla")
        for _ in range(20_000):  # Far more than any machine does within the timeout.
            x = x @ x
        torch_xla.sync()
        print(met.metric_data("ExecuteTime"), flush=True)
        os._exit(0)
    """)
    assert done.stdout.strip() == "None", done.stderr


@pytest.mark.parametrize("wait", ["x.cpu()", "torch_xla.sync(wait=True)"])
def test_ctrl_c_ends_a_wait(wait):
    done = run_script(f"""
        x = torch.eye(1500).to("xla")
        for _ in range(20_000):
            x = x @ x
        torch_xla.sync()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert done.stdout.strip() == "interrupted", done.stderr


def test_a_forked_child_can_use_the_device():
    done = run_script("""
        x = torch.ones(600, 600, device="xla")
        done = x @ x
        torch_xla.sync()
        pending = done + 1
        if os.fork() == 0:
            print((pending @ x)[0, 0].item(), flush=True)
            os._exit(0)
        os.wait()
        print(pending[0, 0].item())
    """)
    assert done.stdout.split() == ["360600.0", "601.0"], done.stderr


def test_a_bad_label_costs_no_weights_and_training_goes_on(device):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(label):
        optimizer.zero_grad()
        labels = torch.tensor([0, label]).to(device) * 1
        loss = F.cross_entropy(model(torch.randn(2, 2, 3, 3).to(device)), labels)
        loss.backward()
        optimizer.step()
        torch_xla.sync(wait=True)

    def state():
        momenta = [each["momentum_buffer"] for each in optimizer.state.values()]
        return [tensor.detach().cpu() for tensor in (*model.parameters(), *momenta)]

    for _ in range(3):
        step(1)
    before = state()
    with pytest.raises(IndexError, match="nll_loss: Target 7 is out of bounds"):
        step(7)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    step(2)
    assert not torch.equal(state()[0], before[0])


def test_a_failure_poisons_only_what_depends_on_it(device):
    table = torch.ones(3, 2).to(device)
    sound = table * 2
    poisoned = F.embedding(torch.tensor([0, 1, 2]).to(device) + 5, table) + sound
    with pytest.raises(IndexError, match="embedding: index 5"):
        torch_xla.sync(wait=True)
    assert sound.tolist() == [[2, 2]] * 3
    with pytest.raises(IndexError, match="embedding: index 5"):
        poisoned.cpu()
    table.add_(poisoned)
    with pytest.raises(IndexError, match="embedding: index 5"):
        torch_xla.sync(wait=True)
    assert table.tolist() == [[1, 1]] * 3


def test_a_loop_that_never_syncs_is_cut(device):
    runs = samples("ExecuteTime")
    total = torch.zeros(2, device=device)
    for _ in range(60_000):
        total += 1
    xm.wait_device_ops()
    assert samples("ExecuteTime") > runs
    assert total.tolist() == [60_000, 60_000]


def test_a_bad_label_from_the_host_is_refused_at_the_call(device):
    with pytest.raises(IndexError, match="nll_loss: Target 3 is out of bounds"):
        F.cross_entropy(torch.ones(2, 3).to(device), torch.tensor([0, 3]).to(device))


def test_a_failure_inside_an_aten_op_names_it(device):
    table, rows = torch.ones(3, 2).to(device), torch.tensor([0, 1]).to(device)
    picked = table.put(rows + 0, table[0]), table.put(rows + 7, table[0])
    with pytest.raises(IndexError, match=r"(?s)tried to access index 7.*aten::put"):
        picked[1].cpu()
    assert picked[0].tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("make", [torch.optim.Adam, partial(torch.optim.SGD, momentum=0.9)])
def test_training_goes_on_after_a_failed_first_step(device, make):
    def train(place, labels):
        weight = torch.ones(1, 3, device=place, requires_grad=True)
        optimizer = make([weight], lr=0.1)
        for label in labels:
            optimizer.zero_grad()
            with contextlib.suppress(IndexError):
                F.cross_entropy(weight, torch.tensor([label]).to(place) * 1).backward()
                optimizer.step()
                torch_xla.sync(wait=True)
        return weight.detach().cpu()

    torch.testing.assert_close(train(device, [9, 0, 1]), train("cpu", [0, 1]))


def test_a_tensor_that_no_machine_could_hold_is_refused_at_the_call(device):
    column = torch.ones(1 << 24, 1, device=device)
    with pytest.raises(torch.OutOfMemoryError, match=rf"(?s)allocate {4 << 48} bytes.*aten::mul"):
        column * column.t()


def test_a_size_in_bytes_that_overflows_is_refused_at_the_call(device):
    with pytest.raises(RuntimeError, match="overflow"):
        torch.ones(1, device=device).expand(2**62) + 1


def test_a_failure_in_the_background_keeps_its_class(device):
    torch.linalg.svd(torch.eye(3, device=device))
    kept = torch.linalg.svd(torch.full((3, 3), torch.nan, device=device))
    with pytest.raises(torch.linalg.LinAlgError):
        torch_xla.sync(wait=True)
    assert kept.S.shape == (3,)


def test_the_caller_runs_the_work_while_the_system_refuses_a_thread():
    done = run_script("""
        import resource
        twos = torch.ones(2).to("xla") + 1
        with open("/proc/self/statm") as sizes:
            mapped = int(sizes.read().split()[0]) * resource.getpagesize()
        threads = len(os.listdir("/proc/self/task"))
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**22, -1))
        print(twos.tolist(), len(os.listdir("/proc/self/task")) - threads)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print((twos + 1).tolist(), len(os.listdir("/proc/self/task")) - threads)
    """)
    assert done.stdout.splitlines() == ["[2.0, 2.0] 0", "[3.0, 3.0] 1"], done.stderr


def test_running_out_of_memory_in_a_step_loses_nothing():
    done = run_script("""
        import resource
        weight, column = torch.ones(2).to("xla"), torch.ones(20_000, 1).to("xla")
        (column @ column[:900].t()).sum().item()
        with open("/proc/self/statm") as sizes:
            mapped = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, -1))
        weight += (column @ column.t()).sum()
        try:
            torch_xla.sync(wait=True)
        except torch.OutOfMemoryError as error:
            print("f32[20000,20000] = matmul" in str(error), weight.add_(1).tolist())
    """)
    assert done.stdout.strip() == "True [2.0, 2.0]", done.stderr


def test_a_ban_on_execution_refuses_only_what_would_run_the_pending_graph(device):
    ready = torch.ones(2).to(device)
    torch_xla._XLAC._set_allow_execution(False)
    try:
        pending = (ready * 2).cumprod(0)
        for action in (pending.cpu, pending[0].item, torch_xla.sync):
            pending.add_(1)
            with pytest.raises(RuntimeError, match="Unexpected execution happens"):
                action()
        assert ready.tolist() == [1, 1]
    finally:
        torch_xla._XLAC._set_allow_execution(True)
    assert pending.tolist() == [5, 7]
