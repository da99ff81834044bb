"""What PyTorch programs expect of any device, beyond ops."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import torch_xla
from eager_check import check_program
from torch_xla import amp
from torch_xla.utils import checkpoint, dlpack


@torch.library.custom_op("markstep_tests::scaled", mutates_args=("calls",), device_types="cpu")
def scaled(x: torch.Tensor, factor: float, calls: torch.Tensor) -> torch.Tensor:
    calls += 1
    return torch.from_numpy(x.numpy() * np.float32(factor))


def custom_op(device, sync):
    x, calls = torch.randn(3, 4).to(device).t() + 1, torch.zeros(1, device=device)
    return scaled(scaled(x, 2.0, calls), 3.0, calls), calls


def vision_ops(device, sync):
    boxes = (torch.rand(20, 4) * 8 + torch.tensor([0, 0, 8, 8])).to(device)
    image = torch.randn(1, 3, 16, 16).to(device).requires_grad_()
    kept = torchvision.ops.nms(boxes, torch.rand(20).to(device), 0.4)
    pooled = torchvision.ops.roi_align(image, [boxes[kept]], 3)
    return kept, pooled, torch.autograd.grad(pooled.square().sum(), image)


def inference_mode(device, sync):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ELU()).eval().to(device)
    with torch.inference_mode():
        result = model(torch.randn(2, 2, 5, 5).to(device)).add_(1)
        sync()
        return result, result.is_inference()


def copies_and_pickles(device, sync):
    model = nn.Linear(3, 2).to(device)
    with torch.no_grad():
        model.weight.mul_(2)
    return [
        list(each.parameters())
        for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)))
    ]


def saved(data, **options):
    file = io.BytesIO()
    torch.save(data, file, **options)
    file.seek(0)
    return file


def loads_onto_the_device(device, sync):
    base = torch.arange(12.0).view(3, 4)
    whole, view = torch.load(saved([base, base[1:].t()]), map_location=device)
    view.neg_()
    return whole, view


def gradient_penalty(device, sync):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.MaxPool2d(2))
    x = torch.randn(4, 2, 6, 6).to(device).requires_grad_()
    (slope,) = torch.autograd.grad(model.to(device)(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [model[0].weight, model[1].weight])


def per_sample_gradients(device, sync):
    weight, batch = torch.randn(3, 4).to(device), torch.randn(5, 4).to(device)
    gradient = torch.func.grad(lambda w, x: (w @ x).tanh().sum())
    return torch.func.vmap(gradient, in_dims=(None, 0))(weight, batch)


def scaled_training(device, sync):
    model = nn.Linear(4, 2).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.1, fused=True)
    scaler = amp.GradScaler() if device.type == "xla" else torch.amp.GradScaler("cpu")
    for factor in (1, float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(3, 4).to(device)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        sync()
    return model.weight, scaler.get_scale()


@pytest.mark.parametrize(
    "program",
    [
        custom_op,
        vision_ops,
        inference_mode,
        copies_and_pickles,
        loads_onto_the_device,
        gradient_penalty,
        per_sample_gradients,
        scaled_training,
    ],
)
def test_program_matches_eager(program):
    check_program(program, tolerance=1e-4)


def test_autocast_narrows_products_and_widens_norms_and_losses(device):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3, 4))
    model.to(device)
    x = torch.randn(5, 2, 3, 3).to(device)
    with amp.autocast(device):
        scores = model(x)
        loss = F.cross_entropy(scores, torch.zeros(5, dtype=torch.long, device=device))
        narrow = [model[0](x), scores, scores.relu(), torch.cat([scores, scores])]
        wide = [model[:2](x), scores.softmax(1), loss, torch.cat([scores, scores.float()])]
    loss.backward()
    assert {each.dtype for each in narrow} == {torch.bfloat16}
    assert {each.dtype for each in [*wide, model[0].weight.grad]} == {torch.float32}
    assert model[1].running_mean.cpu().any()
    torch.testing.assert_close(scores.float().cpu(), model(x).cpu(), rtol=0, atol=0.1)


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9, "dampening": 0.2}), ("Adam", {}), ("AdamW", {})]
)
def test_a_syncfree_step_is_skipped_by_its_flag(device, name, options):
    ours = torch.arange(4.0).to(device).requires_grad_()
    eager = torch.arange(4.0).requires_grad_()
    skipping = getattr(amp.syncfree, name)([ours], lr=0.1, **options)
    plain = getattr(torch.optim, name)([eager], lr=0.1, **options)
    for is_skipped in (False, True, False):
        eager.grad = torch.full((4,), float("inf")) if is_skipped else torch.randn(4)
        ours.grad = eager.grad.to(device)
        skipping.step(found_inf=torch.tensor(float(is_skipped), device=device))
        if not is_skipped:
            plain.step()
    torch.testing.assert_close(ours.cpu(), eager)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing_draws_the_same_mask_again(device, use_reentrant):
    x = torch.ones(200, device=device, requires_grad=True)
    result = checkpoint.checkpoint(partial(F.dropout, p=0.5), x, use_reentrant=use_reentrant)
    result.sum().backward()
    assert x.grad.tolist() == result.tolist()
    assert set(result.tolist()) == {0, 2}


def test_a_generator_resumes_from_its_state(device):
    generator = torch.Generator(device).manual_seed(5)
    state = generator.get_state()
    first, second = (torch.randn(9, device=device, generator=generator) for _ in range(2))
    generator.set_state(state)
    assert torch.randn(9, device=device, generator=generator).tolist() == first.tolist()
    assert second.tolist() != first.tolist()


def test_an_exported_tensor_shares_writes_both_ways(device):
    tensor = torch.arange(6.0).to(device).view(2, 3) + 1
    host = torch.from_dlpack(dlpack.to_dlpack(tensor.t()))
    assert (host.tolist(), host.stride()) == ([[1, 4], [2, 5], [3, 6]], (1, 3))
    before = tensor * 1
    tensor[0].mul_(10)
    assert host[:, 0].tolist() == [10, 20, 30]
    host[0, 1] = -1
    assert (tensor + 0).tolist() == [[10, 20, 30], [-1, 5, 6]]
    assert before.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_an_imported_array_shares_writes_both_ways(device):
    array = np.arange(4)
    tensor = dlpack.from_dlpack(array)
    assert tensor.device == device
    array[0] = 7
    tensor += 1
    torch_xla.sync()
    assert array.tolist() == tensor.tolist() == [8, 2, 3, 4]


IRREGULAR = {
    "nested": lambda device: torch.nested.nested_tensor(
        [torch.ones(2), torch.ones(3)], device=device
    ),
    "quantized": lambda device: torch.quantize_per_tensor(
        torch.ones(2).to(device), 1, 0, torch.qint8
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_tensors_are_refused_by_name(device, name):
    with pytest.raises(NotImplementedError, match=f"xla device has no {name}"):
        IRREGULAR[name](device)


def test_threads_that_write_apart_in_one_storage_lose_nothing(device):
    rows = torch.zeros(4, 60, dtype=torch.float64).to(device)

    def add_to_prefixes(row):
        for length in range(1, 61):
            rows[row, :length].add_(1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_to_prefixes, range(4)))
    assert rows.tolist() == [list(range(60, 0, -1))] * 4


def test_a_result_takes_the_default_dtype_of_its_call(device):
    large = torch.tensor([2**24 + 1]).to(device)
    torch.set_default_dtype(torch.float64)
    try:
        quotients = [large / 1, large / 1]
    finally:
        torch.set_default_dtype(torch.float32)
    assert [each.item() for each in quotients] == [2**24 + 1] * 2


def test_a_shared_write_that_raises_an_earlier_failure_is_undone_on_both_sides(device):
    host, rows = torch.zeros(3), torch.tensor([0]).to(device)
    shared, table = dlpack.from_dlpack(host), torch.ones(2).to(device)
    picked = [table.index_select(0, each) for each in (rows + 0, rows + 5)]
    with pytest.raises(IndexError):
        shared.add_(1)
    host[2] = 7
    assert (shared * picked[0]).tolist() == host.tolist() == [0, 0, 7]


def test_random_tensors_do_not_repeat_in_a_long_run(device):
    draws = [torch.rand(2, dtype=torch.float64, device=device) for _ in range(200_000)]
    rows = torch.cat([torch.stack(draws[at : at + 1000]) for at in range(0, len(draws), 1000)])
    assert len(rows.cpu().unique(dim=0)) == len(draws)


def test_a_shape_that_depends_on_values_is_not_remembered(device):
    to_jagged = torch.ops.aten._padded_dense_to_jagged_forward
    padded = torch.ones(2, 3, 2).to(device)
    offsets = [torch.tensor(each).to(device) for each in ([0, 1, 2], [0, 2, 5])]
    assert [len(to_jagged(padded, [each])) for each in offsets] == [2, 5]
