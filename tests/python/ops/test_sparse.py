"""Sparse tensors and sparse gradients."""

import copy
import io
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import check_same_error

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

LAYOUTS = {
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
}


def assert_same_tensors(got, want):
    assert len(got) == len(want)
    for ours, eager in zip(got, want, strict=True):
        if not isinstance(eager, torch.Tensor):
            assert ours == eager
            continue
        assert (ours.device.type, ours.layout) == ("xla", eager.layout)
        torch.testing.assert_close(ours.detach().cpu(), eager.detach(), rtol=2e-5, atol=2e-5)


def check(program):
    """`program(device)` gives a tuple of tensors and other values."""
    torch.manual_seed(0)
    want = program(torch.device("cpu"))
    torch.manual_seed(0)
    met.clear_counters()
    assert_same_tensors(program(torch_xla.device()), want)


def mostly_zeros(*shape):
    return torch.randn(shape) * (torch.rand(shape) < 0.3)


def with_repeats(device, shape=(6, 5, 3), sparse_axes=2, entries=40, dtype=torch.float32):
    indices = torch.stack([torch.randint(size, (entries,)) for size in shape[:sparse_axes]])
    values = (4 * torch.randn(entries, *shape[sparse_axes:])).to(dtype)
    return torch.sparse_coo_tensor(indices.to(device), values.to(device), shape)


TABLES = {
    "embedding": lambda: nn.Embedding(50, 7, sparse=True),
    "padded embedding": lambda: nn.Embedding(50, 7, padding_idx=3, sparse=True),
    "sum of bags": lambda: nn.EmbeddingBag(50, 7, mode="sum", sparse=True),
    "mean of bags": lambda: nn.EmbeddingBag(50, 7, mode="mean", sparse=True),
}
OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, 0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    "Adagrad": lambda weights: torch.optim.Adagrad(weights, 0.1),
    "Adagrad, no epsilon": lambda weights: torch.optim.Adagrad(weights, eps=0, maximize=True),
    "SparseAdam": lambda weights: torch.optim.SparseAdam(list(weights), 0.1),
}


def train(table, optimizer, device, steps, clears=True):
    for _ in range(steps):
        optimizer.zero_grad(set_to_none=clears)
        first, second = torch.randint(50, (2, 9, 4)).to(device)
        (table(first).sin().sum() + table(second).cos().sum()).backward()
        optimizer.step()
        torch_xla.sync()


@pytest.mark.parametrize("clears", [True, False])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", TABLES)
def test_sparse_gradients_train_as_in_eager(kind, optimizer, clears):
    def program(device):
        table = TABLES[kind]().to(device)
        train(table, OPTIMIZERS[optimizer](table.parameters()), device, 4, clears)
        return table.weight, table.weight.grad.coalesce()

    check(program)


@pytest.mark.parametrize("optimizer", ["SGD", "Adagrad", "SparseAdam"])
@pytest.mark.parametrize("kind", ["embedding", "sum of bags", "mean of bags"])
def test_a_sparse_step_is_one_program_that_updates_in_place(device, kind, optimizer):
    table = TABLES[kind]().to(device)
    optimizer = OPTIMIZERS[optimizer](table.parameters())
    train(table, optimizer, device, 3)
    torch_xla.sync(wait=True)
    met.clear_all()
    train(table, optimizer, device, 3)
    torch_xla.sync(wait=True)
    assert met.executed_fallback_ops() == []
    assert met.counter_value("UncachedCompile") is None
    assert met.metric_data("ExecuteTime")[0] == 3
    assert (met.counter_value("DonatedBuffers") or met.counter_value("PluginDonatedBuffers")) >= 3


def test_a_bad_index_leaves_the_table_as_it_was(device):
    table = TABLES["embedding"]().to(device)
    optimizer = OPTIMIZERS["SparseAdam"](table.parameters())
    train(table, optimizer, device, 2)
    before = table.weight.detach().cpu()
    optimizer.zero_grad()
    table(torch.tensor([1, 49]).to(device) + 1).sum().backward()
    optimizer.step()
    with pytest.raises(IndexError):
        torch_xla.sync(wait=True)
    assert torch.equal(table.weight.detach().cpu(), before)


@pytest.mark.parametrize("is_related", [True, False])
def test_a_failed_step_leaves_a_sparse_momentum_as_it_was(is_related):
    def program(device):
        table = TABLES["embedding"]().to(device)
        optimizer = OPTIMIZERS["momentum"](table.parameters())
        train(table, optimizer, device, 2)

        def bad_step():
            optimizer.zero_grad()
            ids = torch.tensor([1, 48]).to(device)
            loss = table(ids + 1).sum()
            rows = table(ids + 2)
            (rows.sum() if is_related else loss).backward()
            optimizer.step()
            torch_xla.sync(wait=True)

        with pytest.raises(IndexError):
            bad_step()
        train(table, optimizer, device, 2)
        return (table.weight,)

    check(program)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_matrix_times_a_dense_one_is_recorded(layout):
    def program(device):
        matrix = LAYOUTS[layout](mostly_zeros(13, 9)).to(device)
        x, bias = (torch.randn(shape).to(device).requires_grad_() for shape in [(9, 21), (13, 21)])
        products = (
            matrix @ x,
            torch.sparse.mm(matrix, x),
            torch.addmm(bias, matrix, x, beta=2, alpha=3),
        )
        gradients = torch.autograd.grad(sum(each.sin().sum() for each in products), [x, bias])
        assert device.type == "cpu" or met.executed_fallback_ops() == []
        return *products, *gradients

    check(program)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_the_entries_of_a_matrix_have_gradients(layout):
    def program(device):
        matrix = LAYOUTS[layout](mostly_zeros(6, 5)).to(device).requires_grad_()
        torch.sparse.mm(matrix, torch.randn(5, 4).to(device)).square().sum().backward()
        return (matrix.grad,)

    check(program)


@pytest.mark.parametrize("seed", range(40))
def test_drawn_entries_merge_and_add_as_in_eager(seed):
    dice = random.Random(seed)
    shape = [dice.choice([1, 2, 7, 33]) for _ in range(dice.randint(1, 3))]
    shape[0] = dice.choice([shape[0], 2000])
    dtype = dice.choice([torch.float32, torch.float32, torch.float64, torch.int64, torch.complex64])
    form = shape, dice.randint(1, len(shape)), dice.choice([0, 1, 2, 17, 300, 1500]), dtype
    order = dice.sample(range(len(shape)), len(shape))

    def program(device):
        first, second = with_repeats(device, *form), with_repeats(device, *form)
        dense = torch.randn([shape[axis] for axis in order]).mul(4).to(device, dtype)
        dense = dense.permute([order.index(axis) for axis in range(len(shape))])
        merged = first.coalesce()
        results = merged.indices(), merged.values() / 64, dense.sparse_mask(merged)
        sums = (first + second).to_dense(), (first * 3 - merged).to_dense(), dense + first
        return *results, *(each / 64 for each in sums), dense.add_(second, alpha=2) / 64

    check(program)


OTHER_OPS = {
    "describe": lambda x: (x._nnz(), x.sparse_dim(), x.dense_dim(), x.shape, x.is_coalesced()),
    "sum": lambda x: (torch.sparse.sum(x, 1), x.sum()),
    "softmax": lambda x: (torch.sparse.softmax(x, 1),),
    "product": lambda x: (x * x, x * x.to_dense(), x / 2, -x),
    "in place": lambda x: (x.coalesce().tanh_().mul_(2).div_(3), x.clone().zero_()),
    "views": lambda x: (x.transpose(0, 1), x.unsqueeze(0), x[2], x.permute(1, 0, 2)),
    "cat": lambda x: (torch.cat([x, x], 1), torch.stack([x, x])),
    "dtype": lambda x: (x.double(), x.long()),
    "factories": lambda x: (
        torch.zeros_like(x),
        x.new(),
        x.new(x._indices(), x._values(), x.shape),
    ),
    "copies": lambda x: (copy.deepcopy(x), torch.empty_like(x).copy_(x.cpu())),
}


@pytest.mark.parametrize("name", OTHER_OPS)
def test_other_ops_on_coo(name):
    check(lambda device: OTHER_OPS[name](with_repeats(device)))


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_other_ops_on_compressed_layouts(layout):
    def program(device):
        x = LAYOUTS[layout](mostly_zeros(6, 4).to(device))
        twin = x.clone()
        twin.values().mul_(2)
        assert torch.zeros_like(x).layout == x.layout
        left = torch.randn(3, 6).to(device)
        return x, twin, x.t(), x.to_dense(), x.to_sparse(), x.sin(), x.detach(), left @ x, x[1], -x

    check(program)


def test_compressed_tensors_are_built_from_device_tensors():
    def program(device):
        parts = [torch.tensor(each).to(device) for each in ([0, 1, 3], [1, 0, 2], [1.0, 2, 3])]
        built = torch.sparse_csr_tensor(*parts, (2, 3), device=device)
        blocks = mostly_zeros(4, 6).to(device).to_sparse_bsr((2, 3))
        return built, torch.sparse_csr_tensor(*parts, check_invariants=True), blocks

    check(program)


def test_data_can_be_assigned():
    def program(device):
        x = with_repeats(device)
        x.data = x.coalesce() * 2
        return x, x.new(device=x.device)

    check(program)


def test_values_alias_their_tensor():
    def program(device):
        x = with_repeats(device).coalesce()
        values = x.values()
        values.mul_(2)
        return x.clone(), x.sin_(), values

    check(program)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_module_with_a_sparse_buffer_moves_prints_and_saves(device, layout):
    matrix, module, file = LAYOUTS[layout](mostly_zeros(5, 5)), nn.Module(), io.BytesIO()
    module.register_buffer("matrix", matrix)
    module.to(device)
    assert "xla" in repr(module.matrix)
    torch.save(module.state_dict(), file)
    for place in ("cpu", None):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)["matrix"]
        assert loaded.device.type == (place or "xla")
        torch.testing.assert_close(loaded.cpu(), matrix)


def test_a_gather_may_have_a_sparse_gradient():
    def program(device):
        x = torch.randn(5, 4).to(device).requires_grad_()
        x.gather(1, torch.randint(4, (5, 2)).to(device), sparse_grad=True).sum().backward()
        weights = torch.rand(6).to(device).requires_grad_()
        table = torch.randn(9, 3).to(device).requires_grad_()
        ids, offsets = torch.randint(9, (6,)).to(device), torch.tensor([0, 2, 2]).to(device)
        bags = F.embedding_bag(
            ids, table, offsets, mode="sum", sparse=True, per_sample_weights=weights
        )
        return x.grad, *torch.autograd.grad(bags.square().sum(), [table, weights])

    check(program)


@pytest.mark.parametrize(
    "action",
    [
        lambda device: torch.eye(3).to_sparse().to(device) @ torch.ones(4, 2).to(device),
        lambda device: torch.ones(4, 2).to(device) + torch.eye(3).to_sparse().to(device),
        lambda device: torch.eye(3).to_sparse().to(device) + torch.ones(3, 3).to(device),
        lambda device: with_repeats(device).indices(),
    ],
)
def test_errors_are_eagers(action):
    check_same_error(action)


def test_operands_must_be_on_one_device(device):
    with pytest.raises(RuntimeError, match="same device"):
        torch.eye(3).to_sparse() @ torch.ones(3, 2).to(device)


def test_an_entry_outside_a_matrix_raises(device):
    indices, values = torch.tensor([[0], [3]]).to(device), torch.ones(1).to(device)
    matrix = torch.sparse_coo_tensor(indices, values, (3, 3), check_invariants=False)
    with pytest.raises(RuntimeError, match="column"):
        (matrix @ torch.ones(3, 2).to(device)).cpu()


@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin"])
def test_a_product_with_a_reduction_has_gradients(reduction):
    def program(device):
        matrix = mostly_zeros(7, 9).to_sparse_csr().to(device).requires_grad_()
        dense = torch.randn(9, 5).to(device).requires_grad_()
        product = torch.sparse.mm(matrix, dense, reduction)
        return product, *torch.autograd.grad(product.square().sum(), (matrix, dense))

    check(program)
