import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import assert_same, check_same_error

LENGTHS = torch.tensor([3, 9, 1, 9, 4, 7, 2, 5, 6, 6, 8, 1, 3])
OPTIONS = [
    {"hidden_size": 5},
    {"hidden_size": 19, "num_layers": 2, "bidirectional": True, "batch_first": True},
    {"hidden_size": 48, "bias": False},
    {"hidden_size": 157, "bidirectional": True},
]


def results(layer, device, is_packed, order=1):
    torch.manual_seed(0)
    layer, first = copy.deepcopy(layer).to(device), layer.batch_first
    count = layer.num_layers * (1 + layer.bidirectional)
    shapes = [(13, 10, 7) if first else (10, 13, 7)]
    shapes += [(count, 13, layer.hidden_size)] * (2 if isinstance(layer, nn.LSTM) else 1)
    dtype = layer.weight_hh_l0.dtype
    x, *states = given = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    if is_packed:
        x = pack_padded_sequence(x, LENGTHS, first, enforce_sorted=False)
    outputs, last = layer(x, tuple(states) if len(states) == 2 else states[0])
    if is_packed:
        outputs, lengths = pad_packed_sequence(outputs, first, padding_value=0.5, total_length=11)
        assert torch.equal(lengths, LENGTHS)
    found = tree_leaves((outputs, last))
    strides = [each.stride() for each in found]
    for left in reversed(range(order)):
        loss = sum(each.sin().sum() for each in found)
        found += torch.autograd.grad(loss, [*given, *layer.parameters()], create_graph=left > 0)
    return found, strides


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: str(options["hidden_size"]))
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_gives_eagers_results_and_gradients(kind, options, is_packed):
    layer = kind(7, **options)
    assert_same(results(layer, "xla", is_packed), results(layer, "cpu", is_packed), strides=False)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 4e-2), (torch.float64, 1e-12)]
)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_other_dtypes_are_lowered(kind, dtype, tolerance):
    layer = kind(7, 5, dtype=dtype)
    met.clear_counters()
    got = results(layer, "xla", is_packed=True)
    assert met.executed_fallback_ops() == []
    assert_same(got, results(layer, "cpu", is_packed=True), tolerance, strides=False)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_double_backward(kind, is_packed):
    layer = kind(7, 6, bidirectional=True)
    got, want = (results(layer, device, is_packed, order=2) for device in ("xla", "cpu"))
    assert_same(got, want, 1e-4, strides=False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_graph_does_not_grow_with_the_length(kind):
    def node_count(length):
        layer = kind(4, 8, num_layers=2, dropout=0.5).to("xla")
        x = pack_padded_sequence(torch.randn(length, 2, 4).to("xla"), [length, length // 2])
        pad_packed_sequence(layer(x)[0])[0].sum().backward()
        return torch_xla._XLAC._get_xla_tensors_text([layer.weight_hh_l0.grad]).count("\n")

    met.clear_counters()
    assert node_count(500) == node_count(6)
    assert met.executed_fallback_ops() == []


def test_autocast_narrows_an_lstm_as_on_the_cpu():
    layer, x = nn.LSTM(7, 6, 2), torch.randn(9, 3, 7)

    def run(device, is_narrow):
        moved = copy.deepcopy(layer).to(device)
        with torch.autocast(device, torch.bfloat16, enabled=is_narrow):
            found = tree_leaves(moved(x.to(device)))
        gradients = torch.autograd.grad(found[0].float().sum(), moved.parameters())
        return [each.bfloat16() if device == "cpu" else each for each in found], gradients

    # Eager's own narrow kernel needs a recent CPU.
    assert_same(run("xla", True), run("cpu", False), 4e-2, strides=False)


def test_bad_lengths_raise_eagers_errors():
    for lengths in ([2, 3], [3, 0], [3]):
        check_same_error(
            lambda device, lengths=lengths: pack_padded_sequence(
                torch.ones(3, 2, 4, device=device), lengths
            )
        )
