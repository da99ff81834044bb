"""`torch_xla.stablehlo` and `xm.get_stablehlo`."""

import importlib.util
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from markstep._engine import LoadedModule
from markstep._models.decoder import Decoder
from torch_xla import stablehlo

needs_plugin = pytest.mark.skipif(
    importlib.util.find_spec("xla_plugins") is None, reason="needs xla-cpu-pjrt"
)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def convert(model, *args, **kwargs):
    return stablehlo.exported_program_to_stablehlo(torch.export.export(model, args, kwargs))


def image_net():
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Dropout(), nn.Linear(36, 5))
    model(torch.randn(9, 1, 8, 8))
    return model.eval(), lambda: torch.randn(2, 1, 8, 8)


def decoder():
    return Decoder(50, 8, width=16, head_count=2, depth=1).eval(), lambda: torch.randint(50, (2, 8))


@needs_plugin
@pytest.mark.parametrize("make", [image_net, decoder])
def test_a_saved_model_gives_eagers_results_for_other_inputs(tmp_path, make):
    model, sample = make()
    stablehlo.save_torch_model_as_stablehlo(model, (sample(),), tmp_path)
    assert {each.name for each in (tmp_path / "data").iterdir()} >= set(model.state_dict())
    inputs = sample()
    torch.testing.assert_close(stablehlo.StableHLOGraphModule.load(tmp_path)(inputs), model(inputs))


@needs_plugin
def test_structures_numbers_booleans_and_writes():
    def function(x, *, mask, times):
        x.mul_(times)
        return {"kept": torch.where(mask, x, torch.tensor([1.0, 2, 3])), "big": x > 1, "none": None}

    mask = torch.tensor([True, False, True])
    module = convert(Function(function), torch.ones(3), mask=~mask, times=2)
    x = torch.tensor([0.25, 5, 7])
    same = x.clone()
    torch.testing.assert_close(module(x, times=2, mask=mask), function(same, mask=mask, times=2))
    assert x.tolist() == [0.5, 10, 14]
    with pytest.raises(ValueError, match="exported as 2, but is 3"):
        module(x, mask=mask, times=3)
    with pytest.raises(ValueError, match=r"exported as float32\[3\], but is float32\[4\]"):
        module(torch.ones(4), mask=mask, times=2)
    with pytest.raises(TypeError, match="differ from those that were exported"):
        module(x)


@needs_plugin
def test_an_op_with_no_lowering_goes_by_its_decomposition():
    def function(x):
        return F.softshrink(x).tril()

    x = torch.randn(3, 4)
    torch.testing.assert_close(convert(Function(function), torch.zeros(3, 4))(x), function(x))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.kthvalue(2).values, "aten.kthvalue"),
        (lambda x: x * x[0].item(), "_local_scalar_dense"),
        (lambda x: torch._assert_async(x[0] < 99, "too large") or x, "_assert_async"),
    ],
)
def test_an_op_that_needs_the_host_is_refused_and_not_baked_in(function, name):
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=name):
            convert(Function(function), torch.randn(4))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        self.register_buffer("totals", torch.zeros(2, 2), persistent=False)

    def forward(self, x):
        self.totals[1] += x.sum(0)
        x.neg_()
        return self.norm(x) + self.totals.sum(0)


@needs_plugin
@pytest.mark.parametrize("is_functional", [False, True])
def test_writes_to_buffers_and_inputs_last_across_calls_and_saves(tmp_path, is_functional):
    model = Counter()
    program = torch.export.export(model, (torch.randn(3, 2),))
    program = program.run_decompositions({}) if is_functional else program
    module = stablehlo.exported_program_to_stablehlo(program)
    assert not model.totals.any()
    for call in range(3):
        ours = torch.randn(3, 2)
        theirs = ours.clone()
        torch.testing.assert_close((module(ours), ours), (model(theirs), theirs))
        module.save(tmp_path)
        if call == 1:
            module = stablehlo.StableHLOGraphModule.load(tmp_path)
    for name, buffer in model.named_buffers():
        torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "data" / name)), buffer)


@needs_plugin
def test_a_write_to_one_of_two_aliases_is_refused():
    module = convert(Function(lambda x, y: x.add_(1) * y), torch.ones(2), torch.ones(2))
    x = torch.ones(2)
    with pytest.raises(ValueError, match="must not share its storage with input 1"):
        module(x, x[:])

    model = Function(lambda x: model.whole.add_(x).sum() + model.part)
    model.register_buffer("whole", torch.zeros(2))
    model.register_buffer("part", model.whole[1:])
    with pytest.raises(NotImplementedError, match="shares its storage"):
        convert(model, x)


TABLE = torch.arange(12.0).view(4, 3)
INDEXING = {
    "embedding": lambda x, at: F.embedding(at, x),
    "computed": lambda x, at: F.embedding(at * 1, x).sum(1) > 9,
    "bfloat16": lambda x, at: F.embedding(at, x.bfloat16()),
    "second": lambda x, at: F.embedding(at * 0, x) + F.embedding(at, x),
    "dropped": lambda x, at: (F.embedding(at, x), x + 1)[1],
    "index_select": lambda x, at: x.t().index_select(1, at),
    "index_add": lambda x, at: x.t().index_add(1, at, x[:2].t(), alpha=2),
    "cross_entropy": lambda x, at: F.cross_entropy(x.t()[:2], at),
}


@needs_plugin
@pytest.mark.parametrize("function", INDEXING.values(), ids=INDEXING)
def test_a_bad_index_raises_as_in_eager(tmp_path, function):
    convert(Function(function), TABLE, torch.tensor([0, 1])).save(tmp_path)
    module = stablehlo.StableHLOGraphModule.load(tmp_path)
    for bad in (4, -1):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds: .* from 0 to 3"):
            module(TABLE, torch.tensor([3, bad]))
    good = torch.tensor([3, 3])
    torch.testing.assert_close(module(TABLE, good), function(TABLE, good))


@needs_plugin
def test_negative_indices_count_from_the_end():
    module = convert(Function(lambda x, at: x[at]), TABLE, torch.tensor([0, 1]).int())
    assert torch.equal(module(TABLE, torch.tensor([-4, -1]).int()), TABLE[[0, 3]])
    with pytest.raises(IndexError, match="index -5 is out of bounds"):
        module(TABLE, torch.tensor([3, -5]).int())


@needs_plugin
def test_a_check_of_something_else_keeps_its_message():
    def write(x, at):
        return x[at].index_put((x[:2] > 3,), x[0, :2])

    module = convert(Function(write), TABLE, torch.tensor([0, 1]))
    with pytest.raises(RuntimeError, match="the mask selects 3 places"):
        module(TABLE + 1, torch.tensor([0, 1]))


def test_a_bad_index_in_the_example_raises_at_once():
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        convert(nn.Embedding(4, 2), torch.tensor([7]))
    torch_xla.sync(wait=True)


@needs_plugin
def test_negative_constants_compare_as_signed():
    module = convert(Function(lambda x: x * (torch.full((), -1) < 0)), torch.ones(1))
    assert module(torch.ones(1)).item() == 1


@needs_plugin
def test_a_bad_index_changes_no_input_and_is_nan_to_other_runtimes():
    function = Function(lambda x, at: x.add_(F.embedding(at, x).sum()))
    module, x, bad = convert(function, TABLE, torch.tensor([0])), TABLE.clone(), torch.tensor([9])
    with pytest.raises(IndexError):
        module(x, bad)
    assert torch.equal(x, TABLE)

    table, results = ("float32", [4, 3]), torch.zeros(2, 12)
    plain = LoadedModule(module.get_stablehlo_text(), [table, ("int64", [1])], [table] * 2)
    as_bytes = [each.flatten().view(torch.uint8).numpy() for each in (x, bad, *results)]
    plain.run(as_bytes[:2], as_bytes[2:])
    assert results.isnan().all()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (F.dropout, "draws random numbers"),
        (lambda x: x * torch.empty_like(x).bernoulli_(0.5), "draws random numbers"),
        (lambda x: x.transpose_(1, 2) + 1, "reshapes an input in place"),
    ],
    ids=["dropout", "bernoulli_", "transpose_"],
)
def test_what_a_module_cannot_repeat_is_refused(function, cause):
    state = xm.get_rng_state()
    with pytest.raises(NotImplementedError, match=cause):
        convert(Function(function), torch.ones(2, 4, 4))
    assert xm.get_rng_state() == state


@pytest.mark.parametrize("arguments", [(torch.ones(3), 2), (torch.ones(2), 3)])
def test_overrides_must_fit_what_the_program_has_built_in(arguments):
    program = torch.export.export(Function(lambda x, n: x * n / len(x)), (torch.ones(2), 2))
    options = stablehlo.StableHLOExportOptions(override_tracing_arguments=arguments)
    with pytest.raises(RuntimeError, match="to be equal to 2, but got 3"):
        stablehlo.exported_program_to_stablehlo(program, options)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_an_export_replaces_the_earlier_one_and_nothing_else(tmp_path):
    convert(nn.Sequential(nn.Embedding(3, 2)), torch.tensor([0])).save(tmp_path)
    (tmp_path / "data/notes.txt").write_text("the user's")
    (tmp_path / "functions/forward.mlir").chmod(0o600)
    linear = convert(nn.Linear(2, 3), torch.ones(2))
    others = {"data/notes.txt", "functions/forward.meta", "functions/forward.mlir"}
    for with_weights, weights in [(True, {"data/weight", "data/bias"}), (False, set())]:
        linear.save(tmp_path, stablehlo.StableHLOExportOptions(save_weights=with_weights))
        assert files_in(tmp_path).keys() - {"functions/forward.bytecode"} == others | weights
    assert (tmp_path / "functions/forward.mlir").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_save_keeps_the_earlier_export(tmp_path, monkeypatch, failing):
    convert(nn.Linear(2, 3), torch.ones(2)).save(tmp_path)
    module, before = convert(nn.Linear(2, 4), torch.ones(2)), files_in(tmp_path)
    syncs = itertools.count()

    def fsync(_):
        if next(syncs) == failing:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space left"):
        module.save(tmp_path)
    assert files_in(tmp_path) == before


def test_a_damaged_folder_is_named(tmp_path):
    convert(nn.Linear(2, 3), torch.ones(2)).save(tmp_path)
    with (tmp_path / "data" / "bias").open("wb") as file:
        np.save(file, np.ones(4, np.float32))
    with pytest.raises(ValueError, match=r"bias holds float32\[4\]"):
        stablehlo.StableHLOGraphModule.load(tmp_path)
    meta = tmp_path / "functions" / "forward.meta"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"format_version": 2}))
    with pytest.raises(ValueError, match="its format is 2"):
        stablehlo.StableHLOGraphModule.load(tmp_path)


def test_pending_work_is_written_and_stays_pending(device):
    x = torch.ones(2, 3).to(device)
    torch_xla.sync()
    y, z = x.tanh(), x.exp()
    text = xm.get_stablehlo([y[0]])
    assert "@main(%0: tensor<2x3xf32>) -> (tensor<3xf32>)" in text
    assert ("stablehlo.tanh" in text, "stablehlo.exponential" in text) == (True, False)
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(2, device=device)  # As torch.compile leaves behind.
    assert "stablehlo.exponential" in xm.get_stablehlo()
    del fake
    torch.testing.assert_close((y + z).cpu(), x.cpu().tanh() + x.cpu().exp())
    with pytest.raises(RuntimeError, match="one is on cpu"):
        xm.get_stablehlo([y, torch.ones(1)])


@pytest.mark.full
@pytest.mark.parametrize("make", [image_net, decoder])
def test_jax_gets_our_numbers(tmp_path, make):
    python = os.environ.get("JAX_PYTHON")
    if not python:
        pytest.skip("needs JAX_PYTHON, a Python that has JAX; `make test-pjrt` sets it")
    model, sample = make()
    stablehlo.save_torch_model_as_stablehlo(model, (sample(),), tmp_path)
    inputs = sample()
    np.save(tmp_path / "input.npy", inputs.numpy())
    consumer = Path(__file__).with_name("jax_consumer.py")
    subprocess.run([python, consumer, tmp_path], check=True, timeout=300)
    ours = model.to("xla")(inputs.to("xla")).detach().cpu()
    for form in ("text", "bytecode"):
        torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / f"{form}.npy")), ours)


def test_bytecode_names_the_package_that_it_needs(monkeypatch, device):
    monkeypatch.setitem(sys.modules, "jaxlib.mlir.dialects.stablehlo", None)
    with pytest.raises(ModuleNotFoundError, match="pip install jaxlib"):
        xm.get_stablehlo_bytecode([torch.ones(1, device=device)])
