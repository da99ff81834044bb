"""Arrays of device tensors share memory with them, as those of CPU tensors do."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from markstep._runtime.closures import step_closures
from markstep._runtime.host_memory import is_shared_with_host

VIEWS = [
    lambda x: x,
    lambda x: x[1],
    lambda x: x[2, 1, 1],
    lambda x: x[:, 1],
    lambda x: x[1:, ::2, 1:3],
    lambda x: x.permute(2, 0, 1),
    lambda x: x[3].t()[1:],
    lambda x: x[2].view(torch.int32),
    lambda x: x[1].view(torch.uint8)[1, 1:6],
    lambda x: x[:0],
]
EXPORTS = [lambda x: x.numpy(), np.asarray, np.from_dlpack]


def random_program(seed, device):
    """Mixes writes and reads on both sides with arrays that come and go. Returns what it saw."""
    draw, arrays, seen = random.Random(seed), [], []
    x = (torch.arange(48.0).view(3, 4, 4).to(device) + 1).permute(1, 2, 0).contiguous()
    x = torch.cat([x, x[..., :1]], 2)
    for _ in range(25):
        view, number = draw.choice(VIEWS)(x), draw.randrange(1, 60)
        match draw.randrange(9):
            case 0 | 1:
                arrays.append(draw.choice(EXPORTS)(view))
                seen.append((arrays[-1].dtype, arrays[-1].size and arrays[-1].strides))
            case 2 if arrays:
                arrays.pop(draw.randrange(len(arrays)))[...] = number
            case 3 if arrays:
                torch.from_numpy(draw.choice(arrays)).fill_(number)
            case 4:
                view.fill_(number)
            case 5:
                view.copy_(torch.full(view.shape, number % 2, dtype=view.dtype))
            case 6:
                seen.append(view.clone())
            case 7:
                torch._foreach_mul_([x[0], x[3]], 0)
            case _:
                torch_xla.sync()
        seen += [array.tobytes() for array in arrays]
    return [each.cpu().numpy().tobytes() if torch.is_tensor(each) else each for each in [*seen, x]]


def test_random_programs_see_what_eager_sees(device):
    for seed in range(120):
        assert random_program(seed, device) == random_program(seed, "cpu"), seed


@pytest.mark.parametrize("foreach", [False, True])
def test_arrays_of_parameters_follow_training_and_steer_it(device, foreach):
    def train(model):
        arrays = [each.numpy() for each in model.state_dict().values()]
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, foreach=foreach)
        images = torch.linspace(-1, 1, 768).view(4, 3, 8, 8).sin().to(model[0].weight.device)
        for _ in range(4):
            optimizer.zero_grad()
            model(images).sigmoid().square().mean().backward()
            optimizer.step()
            arrays[0] -= arrays[0].mean()
            torch_xla.sync()
        return arrays

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3))
    ours, eager = train(copy.deepcopy(model).to(device)), train(model)
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-5)


def test_a_part_of_a_value_in_the_back_ends_layout_is_shared(device):
    torch.manual_seed(0)
    images, weight = torch.randn(16, 8, 10, 10), torch.randn(16, 8, 3, 3)
    results = []
    for place in (device, "cpu"):
        features = torch.conv2d(images.to(place), weight.to(place))
        torch_xla.sync()
        features[3].numpy()[2] = 0
        late = features[9, 4].numpy()
        features *= 2
        results.append((features.cpu(), late))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


REFUSED = {
    "bfloat16": lambda x: x.bfloat16().numpy(),
    "requires-grad": lambda x: x.requires_grad_().numpy(),
    "asarray-requires-grad": lambda x: np.asarray(x.requires_grad_() * 2),
    "dlpack-requires-grad": lambda x: np.from_dlpack(x.requires_grad_()),
    "conjugate": lambda x: (x * 1j).conj().numpy(),
    "negative": lambda x: (x * 1j).conj().imag.numpy(),
    "positional": lambda x: x.numpy(True),
    "resize": lambda x: (x.numpy(), x.resize_(9)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_eager_refuses_raises_its_error(device, name):
    with pytest.raises((TypeError, RuntimeError, BufferError)) as eager:
        REFUSED[name](torch.ones(3))
    with pytest.raises(eager.type) as ours:
        REFUSED[name](torch.ones(3).to(device))
    assert str(ours.value).splitlines()[0] == str(eager.value).splitlines()[0]


def test_numpy_takes_what_it_takes_of_the_cpu(device):
    class Tagged(torch.Tensor):
        pass

    x = torch.arange(3.0).to(device) * 1
    with torch.no_grad():
        assert nn.Parameter(x).numpy().tolist() == [0, 1, 2]
    with torch.inference_mode(), torch.device("meta"):
        assert (x + 1).numpy().tolist() == [1, 2, 3]
    assert torch.Tensor.numpy(x.as_subclass(Tagged)).tolist() == [0, 1, 2]
    assert np.mean(list(x)) == 1
    assert np.asarray(x[:1].expand(2), dtype=np.int8).tolist() == [0, 0]
    assert np.shares_memory(x.numpy(), x[1:].numpy())
    assert (x * np.float32([1, 2, 3]) + np.negative(x) + x).tolist() == [0, 2, 6]
    for dtype in (torch.bool, torch.int16, torch.float16, torch.float64, torch.complex128):
        y = x.to(dtype)
        array = y.numpy()
        y[0] = 1
        np.testing.assert_array_equal(array, torch.tensor([1, 1, 2]).to(dtype).numpy(), strict=True)


def test_a_forced_array_is_a_copy_as_on_any_accelerator(device):
    x = torch.ones(2).to(device)
    forced = x.requires_grad_().numpy(force=True)
    x.detach().add_(1)
    assert forced.tolist() == [1, 1]


def test_a_tensor_is_lazy_again_once_its_arrays_are_gone(device):
    x = torch.zeros(3).to(device)
    array = x.numpy()
    array[1] = 5
    assert is_shared_with_host(x)
    del array
    assert not is_shared_with_host(x)
    x += 1
    assert torch.ops.markstep._is_pending(x)
    assert x.tolist() == [1, 6, 1]


def test_the_cost_of_an_op_follows_what_it_uses(device):
    table = torch.zeros(1000, 100).to(device)
    kept = [(row, row.numpy()) for row in (table[0] + step for step in range(200))]
    whole = table.numpy()
    met.clear_counters()
    table[7] += kept[5][0]
    assert whole[7, 0] == 5
    assert met.counter_value("MirroredBytes") <= 8 * whole[7].nbytes


def test_a_failed_value_raises_and_leaves_no_array_behind(device):
    picked = torch.ones(2).to(device)[torch.tensor([0]).to(device) + 5]
    with pytest.raises(IndexError):
        picked.numpy()
    picked.fill_(3)
    assert picked.numpy().tolist() == [3]


def test_threads_that_write_rows_on_either_side_lose_nothing(device):
    rows = torch.zeros(4, 8).to(device)

    def count(index):
        for _ in range(40):
            rows[index].add_(1)
            array = rows[index].numpy()
            array += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert rows.unique().tolist() == [80]


def test_an_asynchronous_closure_gets_an_array_of_its_step_that_refuses_writes(device):
    x, arrays = torch.ones(2).to(device), []
    xm.add_step_closure(lambda y: arrays.append(y.numpy()), (x,), run_async=True)
    torch_xla.sync()
    x += 1
    step_closures.wait_for_async()
    assert (arrays[0].tolist(), arrays[0].flags.writeable) == ([1, 1], False)
