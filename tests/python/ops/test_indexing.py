"""Gathers, scatters and embeddings: what `op_db`'s samples leave out."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_xla
import torch_xla.debug.metrics as met
from eager_check import Case, check_against_eager

ROWS = torch.tensor([3, 0, 3, 1, 3])
SIGNED = torch.tensor([[-1, 2], [0, -4], [3, 3]])
ELEMENTS = torch.tensor([[2, 0, 2], [2, 1, 0]])
MASK = torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 0], [0, 0, 1]]).bool()
ENTRIES, OFFSETS = torch.tensor([1, 2, 1, 4, 3, 0, 1]), torch.tensor([0, 2, 2, 5])
WITH_NAN = torch.tensor([[1, math.nan, -0.0], [math.inf, 2, math.nan], [5, -math.inf, 0]])


def put(x, key, values, accumulate=False):
    x = x.clone()
    if accumulate:
        return x.index_put_(key, values, True)
    x[key] = values
    return x


def bag(name, function=F.embedding_bag, **options):
    return Case(f"bag-{name}", partial(function, **options), [ENTRIES, (5, 3), OFFSETS])


def renormalised(table, rows):
    return F.embedding(rows, table, max_norm=2, norm_type=3), table


def weighted_bags(table, entries, offsets, weights):
    return F.embedding_bag(
        entries, table, offsets, mode="sum", per_sample_weights=weights, padding_idx=2
    )


def into_a_column_range(x, rows, source):
    x = x.clone()
    x[:, 1:3].index_add_(0, rows, source)
    return x


CASES = [
    Case("index-negative", lambda x, at: x[at], [(4, 3, 2), SIGNED]),
    Case("index-int32", lambda x, at: x[:, at], [(2, 4, 3), SIGNED.int()]),
    Case("index-apart", lambda x, a, b: x[a, :, b], [(4, 3, 4), SIGNED, torch.tensor([1, -2])]),
    Case("index-adjacent", lambda x, a: x[:, a, a.flip(0)], [(2, 4, 4, 3), SIGNED]),
    Case("index-expanded", lambda x, at: x[at.expand(2, 5)], [(4, 3), ROWS]),
    Case("index-on-host", lambda x: (x[ROWS], put(x, ROWS, 2.0)), [(4, 3)]),
    Case("put-last-wins", put, [(4, 3), ROWS, (5, 3)]),
    Case("put-adds", lambda x, at, v: put(x, (at,), v, True), [(4, 3), SIGNED, (2, 1)]),
    Case("put-nothing", lambda x, at: put(x, at[:0], 1.0), [(4, 3), ROWS]),
    Case("mask-number", lambda x, mask: put(x, mask, 7), [(4, 3, 2), MASK]),
    Case(
        "mask-row",
        lambda x, m, v: put(x, (..., m, slice(None)), v),
        [(2, 4, 3, 2), MASK, torch.ones(2)],
    ),
    Case("mask-values", put, [torch.zeros(4, 3, 2), MASK, torch.arange(10.0).view(5, 2)]),
    Case(
        "masked-scatter-rows",
        lambda x, mask, source: x.masked_scatter(mask[..., None].expand_as(x), source),
        [torch.zeros(4, 3, 2), MASK, torch.arange(13.0)],
    ),
    Case("gather-expanded", lambda x, at: x.gather(0, at[:, None].expand(5, 2)), [(4, 3), ROWS]),
    Case("scatter-last-wins", lambda x, at, v: x.scatter(1, at, v), [(3, 4), ELEMENTS, (2, 3)]),
    Case(
        "scatter-repeated",
        lambda x, at, v: x.scatter_add(1, at[:3, None].expand(3, 2), v),
        [(3, 4), ROWS, (3, 2)],
    ),
    *(
        Case(
            f"scatter-{how}-of-nan",
            lambda x, at, v, how=how: x.scatter_reduce(0, at, v, how, include_self=False),
            [WITH_NAN.T, ELEMENTS, WITH_NAN],
        )
        for how in ("amax", "amin", "prod")
    ),
    Case(
        "scatter-mean-of-rows",
        lambda x, at, v: x.scatter_reduce(
            0, at[:, None].expand(5, 3), v, "mean", include_self=False
        ),
        [(4, 3), ROWS, (5, 3)],
    ),
    Case("index-add-into-a-view", into_a_column_range, [(4, 5), ROWS, (5, 2)]),
    Case("index-copy-last-wins", lambda x, at, v: x.index_copy(1, at, v), [(2, 4), ROWS, (2, 5)]),
    Case("index-fill", lambda x, at: x.index_fill(1, at.flatten(), 2), [(2, 4, 3), SIGNED]),
    Case("take", torch.take, [(4, 3), SIGNED]),
    Case("one-hot", partial(F.one_hot, num_classes=6), [ROWS]),
    Case(
        "embedding-options",
        partial(F.embedding, padding_idx=1, scale_grad_by_freq=True),
        [ROWS.int(), (4, 3)],
    ),
    Case("embedding-renormalised", renormalised, [torch.arange(-4.0, 8).view(4, 3), ROWS]),
    bag("sum", mode="sum"),
    bag("mean-padded", mode="mean", padding_idx=1),
    bag("max-padded", mode="max", padding_idx=1),
    Case("bag-weighted", weighted_bags, [(5, 3), ENTRIES.int(), OFFSETS, (7,)]),
    Case(
        "bag-last-offset",
        partial(F.embedding_bag, mode="sum", include_last_offset=True),
        [ENTRIES, torch.arange(15.0).view(5, 3), OFFSETS],
    ),
    Case("bag-max-of-nan", partial(F.embedding_bag, mode="max"), [ELEMENTS, WITH_NAN]),
]


@pytest.mark.parametrize("layout", ["contiguous", "first-reversed", "gaps"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_eager(case, layout):
    check_against_eager(case, layout)


BAD_INDICES = {
    "index": lambda x, at: x[at],
    "index_put": lambda x, at: x.index_put_((at,), x[0, 0].clone()),
    "gather": lambda x, at: x.gather(0, at[:, None]),
    "scatter": lambda x, at: x.scatter_(0, at[:, None], 1),
    "select-rows": lambda x, at: x.index_select(0, at),
    "select-columns": lambda x, at: x.index_select(1, at),
    "add": lambda x, at: x.index_add_(0, at, x[:2].clone()),
    "add-int32": lambda x, at: x.index_add_(0, at.int(), x[:2].clone()),
    "copy": lambda x, at: x.index_copy_(0, at, x[:2].clone()),
    "bag": lambda x, at: F.embedding_bag(at[None], x),
    "offsets": lambda x, at: F.embedding_bag(at * 0, x, at.abs()),
    "mask-count": lambda x, at: x.index_put_((x > 0,), at.float()),
    "short-source": lambda x, at: x.masked_scatter_(x > 0, at.float()),
}


@pytest.mark.parametrize("bad", [4, -5])
@pytest.mark.parametrize("action", BAD_INDICES.values(), ids=BAD_INDICES)
def test_a_bad_index_raises_eagers_exception_and_writes_nothing(device, action, bad):
    original, indices = torch.arange(16.0).view(4, 4), torch.tensor([0, bad])
    with pytest.raises((IndexError, RuntimeError)) as eager:
        action(original.clone(), indices)
    x = original.to(device) * 1
    torch_xla.sync()
    met.clear_counters()
    action(x, indices.to(device) * 1)
    with pytest.raises(eager.type):
        torch_xla.sync(wait=True)
    assert met.executed_fallback_ops() == []
    assert torch.equal(x.cpu(), original)


def test_a_write_after_a_bad_index_is_undone(device):
    table, rows = torch.zeros(4, 3).to(device), ROWS.to(device)
    table[rows * 1] = 1
    torch_xla.sync(wait=True)
    table[rows + 1].sum()
    table[rows - 1] = 2
    with pytest.raises(IndexError, match="index 4 is out of bounds for dimension 0 with size 4"):
        torch_xla.sync(wait=True)
    assert table[:, 0].tolist() == [1, 1, 0, 1]


WRITES = {
    "index_add_": lambda table, at, rows: table.index_add_(0, at, rows),
    "index_copy_": lambda table, at, rows: table.index_copy_(0, at, rows),
    "setitem": lambda table, at, rows: table.__setitem__(at, rows),
    "scatter_add_": lambda table, at, rows: table.scatter_add_(
        0, at[:, None].expand_as(rows), rows
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_of_rows_keeps_the_tables_memory(device, write, dtype):
    want, rows = torch.zeros(4096, 64, dtype=dtype), torch.randint(9, (64, 5)).to(dtype).T
    table = want.to(device)
    for _ in range(3):
        met.clear_counters()
        write(table, ROWS.to(device) * 1, rows.to(device))
        torch_xla.sync(wait=True)
        write(want, ROWS, rows)
    assert (met.counter_value("DonatedBuffers") or met.counter_value("PluginDonatedBuffers")) == 1
    assert torch.equal(table.cpu(), want)


@pytest.mark.parametrize("height", [2, 2000], ids=["converted", "grouped"])
def test_a_bfloat16_scatter_add_rounds_once(device, height):
    table, ones = torch.zeros(height, 40).bfloat16(), torch.ones(600, 40).bfloat16()
    rows = torch.arange(600) % 2
    got = table.to(device).scatter_add(0, rows.to(device)[:, None].expand(600, 40), ones.to(device))
    table[:2] = 300  # Sums that round at each step would stop at 256.
    assert torch.equal(got.cpu(), table)


@pytest.mark.parametrize("width", [1, 40])
def test_large_scatters_give_the_bits_of_a_serial_loop(device, width):
    table, values = torch.randn(50, width), torch.randn(40_000 // width, width)
    rows = torch.randint(50, (len(values),))
    added = table.to(device).index_add(0, rows.to(device) * 1, values.to(device))
    copied = table.to(device).index_copy(0, rows.to(device), values.to(device))
    sums, last = table.numpy().copy(), table.numpy().copy()
    for row, value in zip(rows.tolist(), values.numpy(), strict=True):
        sums[row] += value
        last[row] = value
    assert torch.equal(added.cpu(), torch.from_numpy(sums))
    assert torch.equal(copied.cpu(), torch.from_numpy(last))
