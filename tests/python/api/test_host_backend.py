"""`torch.compile(backend="markstep")` gives eager's results for the host's tensors."""

import copy
import logging
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import torch_xla.debug.metrics as met
from markstep._runtime.native import engine


@pytest.fixture(autouse=True)
def fresh(caplog):
    torch.compiler.reset()
    met.clear_all()
    caplog.set_level(logging.INFO, "markstep.compile")


def compiled(function, **options):
    return torch.compile(function, backend="markstep", **options)


def programs_run():
    engine.finish()
    return (met.metric_data("ExecuteTime") or [0])[0]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * torch.ones(gradient.shape)


@torch.library.custom_op("host_backend_test::twice", mutates_args=(), device_types="cpu")
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def views_of_a_result(x, w, b):
    y = x @ w
    return y, y.t()[1:], y.detach(), y[0].expand(2, 4), *y.chunk(2), y.detach().view(torch.int32)


def writes(x, w, b):
    b[1:3] += (x @ w).detach()[:2]
    with torch.no_grad():
        w.clamp_(-0.5, 0.5)
    x.mul_(w)
    return F.relu(b, inplace=True), x[1], b.sum()


def hidden_writes(x, w, b):
    w.data.mul_(2)
    return F.batch_norm(x, b[0], b[1], w[0], training=True)


def constructors(x, w, b):
    mask = torch.arange(4, device=x.device)[:, None] > torch.tensor([0, 1, 2, 3])
    y = (x.cpu() + torch.eye(4) + torch.zeros_like(b, device="cpu")).to("cpu", torch.float64)
    return y.masked_fill(mask, 0).type(torch.FloatTensor) @ w.to(b.device), torch.ones(2)


def autocast_inside(x, w, b):
    with torch.autocast("cpu"):
        y = (x @ w).softmax(0)
        with torch.autocast(x.device.type, enabled=False):
            z = b @ w
    return y, z, x @ b


def with_a_break(x, w, b):
    y = x @ w
    row = y[0]
    torch._dynamo.graph_break()
    row.mul_(b[0])
    return y * 2 if y.sum() > 0 else y * 3


ON_DEVICE = [
    views_of_a_result,
    writes,
    hidden_writes,
    constructors,
    autocast_inside,
    with_a_break,
    lambda x, w, b: (x.view(-1)[2:], b.t(), w.float(), (x * w).t_().unsqueeze_(0)),
    lambda x, w, b: (Reverse.apply(x), checkpoint(lambda y: (y @ w).sin(), x, use_reentrant=False)),
]
ON_HOST = [
    lambda x, w, b: twice(b) @ w,
    lambda x, w, b: F.embedding(b.argmax(0), w, sparse=True),
    lambda x, w, b: b.as_strided((2, 2), (1, 3), 5) * w.sum(),
    lambda x, w, b: torch.vmap(torch.dot)(x, w),
]


def observe(function):
    """Returns the results, the inputs and the gradients, and how those lie in memory."""
    torch.manual_seed(0)
    source, w = torch.randn(4, 4, requires_grad=True), nn.Parameter(torch.randn(4, 4))
    inputs = source * 1, w, torch.rand(4, 8)[:, ::2]
    tensors = [*tree_leaves(function(*inputs)), *inputs]
    storages = [each.untyped_storage().data_ptr() for each in tensors]
    forms = [(each.stride(), each.requires_grad, each.device) for each in tensors]
    sum(each.square().sum() for each in tensors if each.requires_grad).backward()
    return [*tensors, source.grad, w.grad], forms, list(map(storages.index, storages))


@pytest.mark.parametrize("function", ON_DEVICE + ON_HOST)
def test_values_gradients_strides_and_aliases_are_eagers(function, caplog):
    (ours, our_forms, our_aliases), (eager, forms, aliases) = (
        observe(compiled(function)),
        observe(function),
    )
    tolerance = 2e-2 if function is autocast_inside else 1e-5
    torch.testing.assert_close(ours, eager, rtol=tolerance, atol=tolerance)
    assert our_forms == forms
    # The result of a custom function is a copy, even where it is a view of its input in eager.
    assert our_aliases == aliases or function is ON_DEVICE[-1]
    assert ("runs as it is" in caplog.text) == (function in ON_HOST) == (programs_run() == 0)


def test_a_write_reaches_another_input_on_the_same_storage():
    function = compiled(lambda a, b: (a.add_(1), b * 2)[1])
    assert function(torch.zeros(2), torch.zeros(2)).tolist() == [0, 0]
    whole = torch.zeros(3)
    assert function(whole[:2], whole[1:]).tolist() == [2, 0]


def small_net():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1))


def test_training_with_changing_shapes_accumulation_and_hooks_follows_eager():
    def train(model, forward):
        torch.manual_seed(1)
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        model[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        for batch in (4, 6, 5):
            optimizer.zero_grad()
            first, second = (forward(torch.randn(batch, 3, 8, 8)).square().mean() for _ in "ab")
            first.backward(retain_graph=True)
            (first + second).backward()
            optimizer.step()
            model[3].weight.detach().numpy()[0] = 0.5
            seen.append(first)
        model.eval()
        for mode in (torch.no_grad, torch.inference_mode):
            model[0].weight.data.mul_(2)
            with mode():
                seen.append(forward(torch.randn(2, 3, 8, 8)))
        return seen, model.state_dict()

    ours = small_net()
    eager = copy.deepcopy(ours)
    torch.testing.assert_close(train(ours, compiled(ours)), train(eager, eager))


def test_a_step_is_two_programs_and_its_memory_does_not_grow():
    model, used = small_net(), []
    forward = compiled(model)
    for step in range(12):
        met.clear_all()
        loss = forward(torch.randn(16, 3, 16, 16)).sum()
        if step % 2:
            loss.backward()
            assert programs_run() <= 2
            used.append(engine.memory_use()[0])
    assert max(used[3:]) <= max(used[:3])


def test_a_large_result_is_an_ordinary_tensor_of_the_hosts():
    x, function = torch.ones(2**19, requires_grad=True), compiled(lambda x: x.exp())
    first, second = function(x), function(x * 2)
    kept = second.detach().clone()
    first.mul_(3).sum().backward()
    torch.testing.assert_close(x.grad, 3 * x.detach().exp())
    assert torch.equal(second.detach().resize_(2**20)[: 2**19], kept)


def test_a_gradient_penalty_differentiates_twice():
    def penalty_gradient(wrap):
        torch.manual_seed(0)
        x, w = torch.randn(5, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)
        score = wrap(lambda x, w: (x @ w).tanh().sum())(x, w)
        return torch.autograd.grad(torch.autograd.grad(score, x, create_graph=True)[0].norm(), w)

    torch.testing.assert_close(penalty_gradient(compiled), penalty_gradient(lambda f: f))


def test_autocast_around_the_call_gives_the_cpus_dtypes():
    model, x = small_net().append(nn.Softmax(1)), torch.randn(2, 3, 6, 6)
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=0.05, atol=0.02)
        assert not torch.is_autocast_enabled("xla")


def test_the_hosts_random_state_decides_the_draws(device):
    def drop(y):
        return F.dropout(y, 0.5)

    function = compiled(lambda x: checkpoint(drop, x, use_reentrant=False) * 1)
    x, state, own = torch.ones(300, requires_grad=True), torch.get_rng_state(), engine.rng_state(0)
    first, second = function(x), function(x)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.set_rng_state(state)
    assert torch.equal(function(x), first)
    assert engine.rng_state(0) == own


def test_a_bad_index_raises_in_the_call_and_the_next_one_works():
    table, function = nn.Parameter(torch.eye(3)), compiled(lambda w, ids: F.embedding(ids + 1, w))
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            with pytest.raises(IndexError):
                function(table, torch.tensor([2]))
            assert function(table, torch.tensor([1])).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("backend", [{}, {"backend": "markstep"}, {"mode": "max-autotune"}])
def test_device_tensors_stay_on_the_device(device, backend):
    x = torch.arange(4.0).to(device).requires_grad_()
    y = torch.compile(lambda t: t.sin() + 1, **backend)(x)
    y.sum().backward()
    assert torch.ops.markstep._is_pending(y.detach())
    torch.testing.assert_close(x.grad.cpu(), torch.arange(4.0).cos())


def test_dynamo_still_traces_numpy_calls_on_the_hosts_tensors():
    function = compiled(lambda x: torch.from_numpy(x.numpy() * 2), fullgraph=True)
    assert function(torch.ones(2)).tolist() == [2, 2]


SCRIPT = """
import os, sys, torch
before = dict(os.environ)
x = torch.ones(3, requires_grad=True)
x.sum().backward()
torch.compile(lambda t: t * 2, backend="markstep")(x).sum().backward()
assert x.grad.tolist() == [3, 3, 3] and "markstep._engine" in sys.modules
assert not {"torch_xla", "markstep._api", "markstep._runtime.frameworks"} & set(sys.modules)
assert not [name for name in os.environ.keys() - before.keys() if not name.startswith("TORCH")]
if os.fork() == 0:
    x.sum().backward()
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_it_needs_no_import_and_leaves_the_rest_of_the_program_alone():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=300)
