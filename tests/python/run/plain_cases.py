"""Habits of scripts that never heard of markstep. `test_plain_scripts.py` runs this file.

Each case runs twice under `markstep run`: with nothing allowed to move, and then as any script
does. What it returns must agree. `expect` checks where things really are, in the second run.
"""

import copy
import ctypes
import importlib
import inspect
import io
import json
import operator
import os
import pickle
import sys
import tempfile
import traceback

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.jit._script import script  # Newer versions of PyTorch have no public name for these.
from torch.jit._trace import trace
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, Dataset, TensorDataset

from markstep._run import hooks

WIDTH = 768  # Under Adam, a square layer of this width has enough parameters to move.
PACKAGE = os.path.dirname(os.path.dirname(hooks.__file__))
CASES = {}
is_reference = False


def case(function):
    CASES[function.__name__] = function
    return function


def is_on_device(tensor):
    return torch.Tensor.is_xla.__get__(tensor)


def expect(holder, on_device):
    tensors = list(holder.parameters()) if isinstance(holder, nn.Module) else [holder]
    assert is_reference or {is_on_device(each) for each in tensors} == {on_device}


def expect_said(words):
    assert is_reference or words in "\n".join(hooks.placement.summary.lines())


def counter(name):
    engine = sys.modules["markstep._engine"]
    return engine.counter_value(name) or 0


def net(*middle):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), *middle, nn.Tanh(), nn.Linear(WIDTH, 4))


def widening_net(*middle):
    """Its layers do not show how large its activations are."""
    wide = nn.Unflatten(1, (4, 1)), nn.Upsample(scale_factor=16384), *middle
    return nn.Sequential(nn.Linear(WIDTH, 4), *wide, nn.AdaptiveAvgPool1d(1), nn.Flatten())


def batch(rows=8):
    return torch.randn(rows, WIDTH), torch.randint(4, (rows,))


def adam(model):
    """A large epsilon keeps a tiny gradient's rounding from deciding the update."""
    return torch.optim.Adam(model.parameters(), 0.01, eps=0.1)


def train(model, steps=3, optimizer=None, call=None):
    optimizer = optimizer or adam(model)
    losses = []
    for _ in range(steps):
        inputs, labels = batch()
        optimizer.zero_grad()
        loss = F.cross_entropy((call or model)(inputs), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return losses


@case
def a_model_and_its_optimizer_move():
    model = net(nn.BatchNorm1d(WIDTH))
    optimizer = adam(model)
    steps = counter("MarkStep")
    losses = train(model, 4, optimizer)
    expect(model, on_device=True)
    expect(optimizer.state[model[0].weight]["exp_avg"], on_device=True)
    assert is_reference or counter("MarkStep") - steps == 4
    return losses, model.state_dict()


@case
def a_tiny_model_stays():
    model = nn.Linear(WIDTH, 4)
    losses = train(model)
    expect(model, on_device=False)
    expect_said("Linear stayed in plain PyTorch, because the device would save too little")
    return losses


@case
def plain_sgd_leaves_nothing_to_save_on_an_update():
    model = net()
    losses = train(model, 2, torch.optim.SGD(model.parameters(), 0.01))
    expect(model, on_device=False)
    losses += train(model, 2)
    expect(model, on_device=True)
    return losses


@case
def work_that_the_estimate_missed_moves_after_one_step():
    model = widening_net()
    optimizer = adam(model)
    losses = train(model, 1, optimizer)
    expect(model, on_device=False)
    losses += train(model, 1, optimizer)
    expect(model, on_device=True)
    return losses, model.state_dict()


@case
def a_resumed_model_draws_what_the_first_one_does():
    images = nn.Unflatten(1, (1, 24, 32)), nn.Conv2d(1, 64, 1), nn.Dropout()
    foreseen = nn.Sequential(*images, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for model, moves in ((foreseen, True), (widening_net(nn.Dropout()), False)):
        resumed = copy.deepcopy(model)
        train(model, 2)
        resumed.load_state_dict(model.state_dict())
        state = torch.get_rng_state()
        losses = train(model, 2)
        torch.set_rng_state(state)
        torch.testing.assert_close(train(resumed, 2), losses)
        expect(model, on_device=moves)
    return ()


@case
def steps_end_without_an_optimizer():
    model = net()
    steps = counter("MarkStep")
    for _ in range(4):
        model(batch(WIDTH)[0]).square().mean().backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
            weight.grad.zero_()
    with torch.no_grad():
        outputs = [model(batch()[0]) for _ in range(2)]
    expect(model, on_device=True)
    expect(outputs[0], on_device=False)
    assert is_reference or counter("MarkStep") - steps == 6
    return outputs


@case
def closures_and_two_optimizers():
    maker, judge = nn.Linear(WIDTH, WIDTH), net()
    first = adam(judge)
    second = torch.optim.LBFGS(maker.parameters(), 0.1, max_iter=2)
    inputs, labels = batch()

    def closure():
        second.zero_grad()
        loss = F.cross_entropy(judge(maker(inputs)), labels)
        loss.backward()
        return loss

    for _ in range(2):
        train(judge, 1, first, call=lambda x: judge(maker(x).detach()))
        second.step(closure)
    return maker.bias, judge[0].bias


@case
def a_script_that_calls_forward_moves_its_loose_parameters():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.layers = nn.Parameter(torch.ones(4)), net()

        def forward(self, x):
            return self.layers(x) * self.scale

    model = Scaled()
    optimizer = adam(model)
    losses = train(model, 3, optimizer, call=model.forward)
    expect(model, on_device=True)
    return losses, model.scale


@case
def the_script_sees_cpu_tensors():
    model = net()
    train(model, 1)
    weight, output = model[0].weight, model(batch()[0])
    host = torch.ones(2)
    assert weight.cpu() is weight
    assert output.to("cpu") is output.to(device=torch.device("cpu")) is output.to(host) is output
    assert host.to(output) is host.type_as(output) is host
    assert output.type(torch.FloatTensor) is output
    assert model.to("cpu").cpu() is model
    expect(model, on_device=True)
    bias = model[2].bias.detach().fill_(0.5)
    ctypes.c_float.from_address(bias.data_ptr()).value = 2
    seen = output.device, output.is_cpu, output.is_xla, output.get_device(), output.type()
    seen += weight.is_shared(), weight.is_pinned()
    torch.testing.assert_close(bias, torch.tensor([2, 0.5, 0.5, 0.5]))
    return repr(seen), repr(model[2].bias), output.to("cpu", torch.float64), bias


@case
def cpu_and_state_dict_are_aliases():
    model = net()
    train(model, 1)
    best = {name: value.cpu() for name, value in model.state_dict().items()}
    array = model[2].bias.numpy(force=True)
    train(model, 2)
    expect(model, on_device=True)
    return best, torch.tensor(array)


@case
def conversions_to_the_cpu_share_memory():
    model = net()
    train(model, 1)
    bias = model[2].bias.detach()
    torch.as_tensor(bias, device=bias.device).add_(1)
    torch.as_tensor(bias, dtype=bias.dtype, device="cpu").add_(2)
    torch.asarray(bias, device="cpu", copy=False).add_(4)
    bias.to(tensor=torch.ones(1)).add_(8)
    with torch.device("cpu"):
        torch.as_tensor(bias).add_(16)
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(bias)).add_(32)
    bias += bias.new([64], device=bias.device)
    with torch.device("meta"):
        assert torch.as_tensor([1]).is_meta
    assert bias.apply_(lambda x: -x).map_(torch.arange(4.0), operator.add) is bias
    expect(model, on_device=True)
    seen = bias.untyped_storage().device, bias._typed_storage().device, bias.to.__name__
    return model[2].bias, repr(seen)


@case
def compilers_still_know_the_conversions():
    def double(x):
        return torch.as_tensor(x) * 2

    compiled = torch.compile(double, backend="eager", fullgraph=True)
    torch._dynamo.reset()
    return script(double)(torch.ones(2)), compiled(torch.ones(2))


@case
def hooks_and_edges_take_host_gradients():
    model = net()
    # As before the first move, the hook goes past markstep's wrapper.
    register = inspect.unwrap(torch.Tensor.register_hook)
    register(model[0].bias, lambda gradient: torch.ones(gradient.shape))
    model[1].register_backward_hook(lambda _, inputs, _outputs: (torch.ones(inputs[0].shape),))
    losses = train(model, 2)
    expect(model, on_device=True)
    edge = torch.autograd.graph.get_gradient_edge(model(batch()[0]))
    return losses, torch.autograd.grad([edge], model[2].bias, [torch.ones(8, 4)])


@case
def an_extensions_kernel_for_all_devices_gets_host_tensors():
    images = importlib.import_module("torchvision.io")
    model = net()
    train(model, 1)
    output = model(batch()[0])
    image = output.detach().mul(0).add(7).byte()[None]
    expect(image, on_device=True)
    with torch.inference_mode():
        inferred = images.encode_png(image)
    # PyTorch registers this op as an old extension does.
    gradients = torch.autograd.grad(torch.ops._test.leaky_relu(output, 0.5).sum(), model[2].bias)
    return images.encode_png(image), inferred, gradients


@case
def a_worker_that_only_evaluates_says_nothing():
    def evaluate(path):
        with open(path, "w") as sys.stderr, torch.no_grad():
            model(batch()[0])
            hooks.placement.summary.print_news()

    model = net()
    train(model, 1)
    with tempfile.NamedTemporaryFile("r") as file:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        child = torch.multiprocessing.get_context("fork").Process(target=evaluate, args=[file.name])
        child.start()
        child.join()
        torch.set_num_threads(threads)
        return file.read(), child.exitcode


@case
def shared_parameters_stay_shared():
    model = net()
    earlier = model.state_dict()
    train(model)
    expect(model, on_device=False)
    expect_said("something else shares its parameters")

    other, array = net(), np.zeros(4, np.float32)
    other[2].bias = nn.Parameter(torch.from_numpy(array))
    train(other)
    expect(other[0], on_device=True)
    return earlier, torch.tensor(array)


@case
def shared_parameters_have_stand_ins_where_that_pays():
    class Clamped(nn.Conv2d):
        def forward(self, x):
            self.weight.data.clamp_(-0.2, 0.2)
            self.bias.data = self.bias.data / 2
            return super().forward(x)

    model = nn.Sequential(Clamped(1, 16, 3), nn.BatchNorm2d(16), nn.AdaptiveAvgPool2d(1))
    earlier = model.state_dict()
    losses = train(model, call=lambda x: model(x.view(8, 1, 24, 32).repeat(1, 1, 2, 2)).flatten(1))
    expect(losses[-1], on_device=True)
    expect(model[0].weight, on_device=False)
    return losses, earlier, model.state_dict()


@case
def ties_and_views_move_together():
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 4))
    model[1].weight = model[0].weight
    model[1].bias.data = model[0].bias.data
    model.register_buffer("table", torch.arange(4.0).expand(2, 4))
    losses = train(model)
    expect(model, on_device=True)
    expect(model.table, on_device=True)
    return losses, model.state_dict()


@case
def recurrent_lazy_pruned_and_parametrized_layers():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.lazy = nn.LSTM(WIDTH, 128), nn.LazyLinear(8)
            self.pruned = prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)
            self.normed = parametrizations.weight_norm(nn.Linear(8, 4))

        def forward(self, x):
            return self.normed(self.pruned(self.lazy(self.lstm(x)[0])))

    model = Mixed()
    losses = train(model, 4)
    expect(model, on_device=True)
    return losses, model.lstm.bias_hh_l0, prune.remove(model.pruned, "weight").weight


@case
def copies_averages_and_conversions():
    model = net()
    early = copy.deepcopy(model)
    train(model, 1)
    late, average = copy.deepcopy(model), torch.optim.swa_utils.AveragedModel(early)
    for _ in range(2):
        train(model, 1)
        average.update_parameters(model)
        for old, new in zip(early.parameters(), model.parameters(), strict=True):
            old.data.lerp_(new.data, 0.5)
    late.load_state_dict(early.state_dict())
    inputs = batch()[0]
    return late(inputs), early(inputs), average(inputs), model.double()(inputs.double())


@case
def files_hold_cpu_tensors():
    def check_location(storage, location):
        assert location == "cpu"
        return storage

    model = net()
    optimizer = torch.optim.Adam(model.parameters(), 1e-6)
    train(model, 1, optimizer)
    file = io.BytesIO()
    torch.save({"model": model, "optimizer": optimizer.state_dict()}, file)
    pickled = pickle.dumps(model)
    assert b"markstep" not in file.getvalue() + pickled
    file.seek(0)
    loaded = torch.load(file, check_location, weights_only=False)["model"]
    expect(loaded, on_device=False)
    expect(pickle.loads(pickled), on_device=False)
    train(loaded, 1)
    expect(loaded, on_device=True)
    return loaded.state_dict()


@case
def torchscript_and_quantization_get_the_host():
    script(nn.Embedding(1, 1))  # It compiles a function that has a wrapper.
    model = net()
    optimizer = adam(model)
    inputs, results = batch()[0], []
    for convert in (
        lambda: trace(model, inputs),
        lambda: script(model),
        lambda: torch.export.export(model, (inputs,)).module(),
        lambda: torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
    ):
        train(model, 2, optimizer)
        expect(model, on_device=True)
        with torch.no_grad():
            results.append(convert()(inputs))
        expect(results[-1], on_device=False)
    traced = trace(model, inputs)
    train(model, 2, optimizer)
    expect(model, on_device=False)  # TorchScript holds its parameters.
    return results[:3], traced(inputs), (results[3] - model(inputs)).abs().max() < 1


@case
def an_encoder_leaves_zeros_in_the_padding():
    layer = nn.TransformerEncoderLayer(96, 2, 2048, dropout=0, batch_first=True)
    model, padding = nn.TransformerEncoder(layer, 1), torch.arange(8).expand(8, 8) > 5
    train(model, 1, call=lambda x: model(x.view(8, 8, 96), None, padding)[:, 0])
    expect(model, on_device=True)
    with torch.no_grad():
        return model.eval()(torch.randn(8, 8, 96), src_key_padding_mask=padding)


@case
def hooks_on_accumulators_go_on_firing():
    model, calls = net(), []
    node = model[2].bias.view(4).grad_fn.next_functions[0][0]
    node.register_hook(lambda *_: calls.append(None))
    train(model, 3)
    expect(model[0], on_device=True)
    return len(calls)


@case
def safetensors_are_saved_and_loaded():
    files = importlib.import_module("safetensors.torch")
    model, loaded = net(), net()
    train(model, 1)
    with tempfile.TemporaryDirectory() as folder:
        files.save_model(model, f"{folder}/model.safetensors")
        loaded.load_state_dict(files.load_file(f"{folder}/model.safetensors"), assign=True)
    losses = train(loaded, 2)
    expect(loaded, on_device=True)
    return losses


@case
def what_the_device_lacks_stays():
    table = nn.Embedding(WIDTH, WIDTH, sparse=True)
    losses = train(
        table, 3, torch.optim.Adagrad(table.parameters()), call=lambda x: table(x.argmax(1))
    )
    expect(table, on_device=False)
    expect_said("Embedding stayed in plain PyTorch, because it has sparse gradients")

    class Functional(nn.Embedding):
        def forward(self, x):
            return F.embedding(x.argmax(1), self.weight, sparse=True)

    hidden = Functional(WIDTH, WIDTH)
    losses += train(hidden, 3, torch.optim.Adagrad(hidden.parameters()))
    expect(hidden, on_device=False)
    return losses, hidden.weight


@case
def a_model_that_reads_at_every_call_goes_back():
    model = net()
    optimizer = adam(model)
    train(model, 1, optimizer)
    expect(model, on_device=True)
    state = model.state_dict()
    with torch.no_grad():
        for _ in range(1000):
            if is_on_device(model[0].weight):
                model(torch.zeros(1, WIDTH)).argmax().item()
    expect(model, on_device=False)
    expect(optimizer.state[model[0].weight]["exp_avg"], on_device=False)
    expect_said("went back to plain PyTorch, because it reads a value after too little work")
    return train(model, 1, optimizer), state


@case
def data_sets_and_workers_stay_on_the_host():
    class Features(Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            with torch.no_grad():
                output = self.transform(torch.full((2, WIDTH), float(index)))
            return output, is_on_device(output)

    model, features = net(), Features()
    train(model, 1)
    features.transform = net()
    in_process = list(DataLoader(features, 2))
    expect(features.transform, on_device=False)
    features.transform = model
    in_worker = list(DataLoader(features, 2, num_workers=1))
    outputs = TensorDataset(model(batch()[0]).detach())
    stored = list(DataLoader(outputs, 4))
    expect(stored[0][0], on_device=False)
    expect(model, on_device=True)
    return in_process, in_worker, stored


@case
def hogwild_shares_the_model():
    model = net()
    train(model, 1)
    model.share_memory()
    torch.set_num_threads(1)
    child = torch.multiprocessing.get_context("fork").Process(
        target=lambda: nn.init.ones_(model[2].bias)
    )
    child.start()
    child.join()
    losses = train(model, 2)
    expect_said("because it is in shared memory")
    return losses, model[2].bias


@case
def errors_are_eagers():
    model = nn.Sequential(nn.Embedding(WIDTH, WIDTH), nn.Linear(WIDTH, 4))
    train(model, 1, call=lambda x: model(x.argmax(1)))
    expect(model, on_device=True)
    seen = []
    for mistake in (
        lambda: model(torch.tensor([WIDTH])),
        lambda: F.cross_entropy(model(torch.tensor([0])), torch.tensor([4])),
        lambda: model[1](torch.ones(3)),
        lambda: torch.autograd.grad(model(torch.tensor([0])).sum(), torch.ones(1).requires_grad_()),
        lambda: model[1].weight.to("cpu", "float"),
        lambda: model[1].weight.apply_(abs),
        # These two pass only the wrappers that an import of `torch_xla` installs, too.
        lambda: copy.deepcopy(torch.ones(1, requires_grad=True) * 2),
        lambda: torch.autograd.Variable._execution_engine.run_backward(()),
    ):
        try:
            mistake()
        except Exception as error:
            files = [each.filename for each in traceback.extract_tb(error.__traceback__)]
            seen.append(
                (type(error).__name__, [each for each in files if each.startswith(PACKAGE)])
            )
    assert [frames for _, frames in seen] == [[]] * 8
    return repr(seen)


@case
def a_compiled_model_runs_on_the_device():
    model = torch.compile(net(), backend="eager")
    losses = train(model)
    expect(model, on_device=True)
    return losses, repr(list(model.state_dict()))


@case
def a_gpu_makes_it_step_aside():
    """It comes last, since nothing moves afterwards."""
    model, later = net(), net()
    train(model, 1)
    loss = model(batch()[0]).sum()
    loss.backward()  # Its graph lives on, and holds the parameters.
    is_initialized, torch.cuda.is_initialized = torch.cuda.is_initialized, lambda: not is_reference
    later(batch()[0])
    torch.cuda.is_initialized = is_initialized
    losses = train(model)
    expect(model, on_device=False)
    expect_said("stepped aside, because a GPU is in use")
    return losses


def compare(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        compare(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            compare(*pair)
    elif isinstance(expected, str):
        assert actual == expected, (actual, expected)
    else:
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def check(function):
    global is_reference  # noqa: PLW0603
    hooks.placement.clear_device()
    is_reference = True
    torch.manual_seed(0)
    expected = hooks._pass_through(True, function)
    is_reference = False
    torch.manual_seed(0)
    compare(function(), expected)


if __name__ == "__main__":
    net()  # A large parameter loads the engine, whose counters the cases read.
    failures = {}
    for name in sys.argv[1:] or CASES:
        try:
            check(CASES[name])
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
