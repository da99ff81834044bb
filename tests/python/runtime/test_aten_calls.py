"""Ops on PyTorch's own kernels: what a known call may take for granted, and what a schema omits."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from eager_check import assert_same, check_program, check_same_error, samples

SCATTERS = {
    "slice": lambda window, row: window.slice_scatter(row[None], 0, 1, 2),
    "select": lambda window, row: window.select_scatter(row, 1, 2),
    "diagonal": lambda window, row: window.diagonal_scatter(row),
    "as-strided": lambda window, row: window.as_strided_scatter(row, (3,), (2,)),
    "copy": torch.ops.aten.copy,
}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_result_follows_its_inputs_offset_and_storage(name):
    def program(device, sync):
        row, found = -torch.arange(3.0).to(device), []
        for rows, start in [(7, 0), (7, 3), (7, 1), (9, 1), (9, 6), (3, 0), (7, 3)]:
            whole = torch.arange(rows * 3.0).view(rows, 3).to(device)
            result = SCATTERS[name](whole[start : start + 3], row)
            length = result.untyped_storage().nbytes() // 4
            found += [result, length, result.as_strided((length,), (1,), 0)]
        return found

    check_program(program)


def executions():
    return samples("ExecuteTime")


def pending(device, *shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()).view(shape) % 5 + 1).to(device, dtype).clone()


FIRST_CALLS = {
    "pointwise": lambda d: pending(d, 3, 19).T.digamma(),
    "several-results": lambda d: torch.linalg.slogdet(pending(d, 3, 3) + torch.eye(3).to(d)),
    "resized-out": lambda d: torch.lgamma(pending(d, 19, 2).T, out=torch.empty(0, device=d)),
    "in-place-on-a-column": lambda d: pending(d, 19, 4)[:, 1].lgamma_(),
    "broadcast-operand": lambda d: torch.igamma(pending(d, 19).expand(3, 19), pending(d, 3, 1)),
    "overlapping-operand": lambda d: pending(d, 19).unfold(0, 4, 2).digamma(),
    "refusing-zeros": lambda d: torch.lu_unpack(pending(d, 6, 6), pending(d, 6, dtype=torch.int32)),
}


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_a_new_signature_does_not_cut_the_step(name, device):
    torch_xla.sync(wait=True)
    met.clear_all()
    got = FIRST_CALLS[name](device)
    xm.wait_device_ops()
    assert executions() == 0
    assert met.executed_fallback_ops() != []
    assert_same(got, FIRST_CALLS[name]("cpu"))


def test_a_kernel_that_refuses_the_stand_ins_sees_the_real_values():
    def program(device, sync):
        lengths = torch.tensor([2, 5]).to(device)
        return torch.segment_reduce(pending(device, 7), "max", lengths=lengths)

    check_program(program)


def test_a_moving_window_and_a_changing_number_compile_nothing(device):
    whole = pending(device, 10, 4)
    for at in range(1, 8):
        if at == 3:
            met.clear_all()
        got = whole[at : at + 2].renorm(2, 0, at / 2)
        torch_xla.sync()
        assert_same(got, whole.cpu()[at : at + 2].renorm(2, 0, at / 2))
    assert met.executed_fallback_ops() == ["aten::renorm"]
    assert samples("CompileTime") == 0


def test_writes_that_overlap_their_operands_follow_eagers_order():
    def program(device, sync):
        whole = pending(device, 4, 6)
        whole[:, 1:].igamma_(whole[:, :-1])
        return whole

    check_program(program)


EMPTY_CALLS = {
    "all-empty": lambda d: pending(d, 0, 3).digamma(),
    "constant-result": lambda d: pending(d, 3, 0).prod(1),
    "constant-into-out": lambda d: torch.mm(
        pending(d, 2, 0), pending(d, 0, 3), out=pending(d, 3, 2).T
    ),
    "varied-result": lambda d: torch.linalg.qr(pending(d, 3, 0), mode="complete"),
    "empty-result": lambda d: torch.igamma(pending(d, 0, 3), pending(d, 3)),
    "shape-from-values": lambda d: pending(d, 4, 3)[:0].nonzero(),
}


@pytest.mark.parametrize("name", EMPTY_CALLS)
def test_a_call_on_empty_tensors_is_no_fallback(name, device):
    torch_xla.sync(wait=True)
    met.clear_all()
    got = EMPTY_CALLS[name](device)
    xm.wait_device_ops()
    assert (executions(), met.executed_fallback_ops()) == (0, [])
    assert_same(got, EMPTY_CALLS[name]("cpu"))


def test_a_call_on_empty_tensors_raises_eagers_error():
    check_same_error(lambda device: pending(device, 0, 3).amax(0))
    check_same_error(lambda device: torch.igamma(pending(device, 0, 3), pending(device, 2)))


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_a_write_to_a_few_rows_does_not_copy_the_table(device):
    def quarter(*rows):
        factors = torch.full((len(rows), 4), 0.25).to(device)
        table.index_reduce_(0, torch.tensor(rows).to(device), factors, "prod")
        torch_xla.sync(wait=True)

    def memory(kind):
        return xm.get_memory_info(device)[kind]

    table = torch.ones(1 << 20, 4).to(device)
    torch_xla.sync(wait=True)
    # With this much more in use, any large allocation sets a new peak.
    ballast = torch.empty((memory("peak_bytes_used") - memory("bytes_used")) // 4).to(device)
    peak = memory("peak_bytes_used")
    met.clear_counters()
    for row in range(3):
        quarter(row)
    assert met.executed_fallback_ops() == ["aten::index_reduce_"]
    assert memory("peak_bytes_used") - peak < table.nbytes // 4
    del ballast

    with pytest.raises(IndexError, match="out of range"):
        quarter(3, 1 << 20)
    assert table[:5].sum(1).tolist() == pytest.approx([1, 1, 1, 4, 4])


def test_a_result_whose_shape_follows_an_operands_strides():
    def program(device, sync):
        table, rows = pending(device, 6, 8)[:, ::2], pending(device, 5, dtype=torch.long)
        return torch.ops.aten._embedding_bag_forward_only(table, rows, rows[:2] - 1)[0]

    check_program(program)


def test_strides_follow_the_settings_that_choose_a_kernel():
    def program(device, sync):
        image = torch.randn(2, 4, 5, 5, 5).to(device, memory_format=torch.channels_last_3d)
        weight, found = torch.randn(4, 4, 3, 3, 3).to(device), []
        for is_enabled in (True, False, True, False):
            with torch.backends.mkldnn.flags(enabled=is_enabled):
                found.append(F.conv3d(image, weight, dilation=2))
                sync()
                found[-1].cpu()
        return found

    check_program(program)


def test_a_known_call_is_refused_once_only_deterministic_ops_are_allowed(device):
    def unpool():
        return F.max_unpool2d(
            pending(device, 1, 2, 2), pending(device, 1, 2, 2, dtype=torch.long), 2
        )

    unpool().cpu()
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="deterministic"):
            unpool()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_known_call_keeps_a_list_that_torchscript_changes(device):
    unit = torch.jit.CompilationUnit(
        "def flips(x: Tensor, axes: List[int]):\n"
        "    first = x.flip(axes)\n"
        "    axes[0] = 1\n"
        "    return first, x.flip(axes)\n"
    )
    x = torch.arange(77.0).view(7, 11)
    for _ in range(2):
        assert_same(unit.flips(x.to(device), [0]), (x.flip(0), x.flip(1)))


# No schema here declares a view or a write.
KERNELS = {
    "itself": lambda x: x,
    "sliced": lambda x: x[1:],
    "transposed": lambda x: x.t(),
    "as_integers": lambda x: x.view(torch.int32)[1],
    "through_numpy": lambda x: torch.from_numpy(x.numpy()[1:, ::2]),
    "through_dlpack": lambda x: torch.from_dlpack(x[1]),
    "writing": lambda x: x.mul_(2).sum(),
    "writing_and_viewing": lambda x: x.t()[1:].neg_(),
}
LIBRARY = torch.library.Library("markstep_undeclared", "DEF")
for kernel_name, kernel in KERNELS.items():
    LIBRARY.define(f"{kernel_name}(Tensor x) -> Tensor")
    LIBRARY.impl(kernel_name, kernel, "CPU")


@pytest.mark.parametrize("window", [slice(None), slice(1, 4)], ids=["whole", "window"])
@pytest.mark.parametrize("is_pending", [False, True], ids=["stored", "pending"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_custom_op_keeps_views_and_writes_that_it_does_not_declare(name, is_pending, window):
    def program(device, sync):
        whole = torch.arange(20.0).view(5, 4).to(device)
        whole = whole + 1 if is_pending else whole
        copy = whole.clone()
        result = getattr(torch.ops.markstep_undeclared, name)(whole[window])
        sync()
        result.zero_()
        seen = whole.clone()
        whole.add_(3)
        return whole, seen, copy, result.clone(memory_format=torch.contiguous_format)

    check_program(program, tolerance=0)


def test_a_collective_over_gloo_writes_its_tensor_and_no_copy_of_it(device, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        gathered = torch.zeros(1000).to(device)
        copy = gathered.clone()
        torch_xla.sync()
        dist.all_gather_into_tensor(gathered, torch.arange(1000.0).to(device))
    finally:
        dist.destroy_process_group()
    assert_same((gathered, copy), (torch.arange(1000.0), torch.zeros(1000)), tolerance=0)
