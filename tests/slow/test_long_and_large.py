"""What takes minutes or gigabytes: `make test-slow`."""

import gc
import threading

import psutil
import pytest
import torch
from torch import nn

import torch_xla
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def test_100_000_varied_steps_hold_everything_flat():
    model = nn.Sequential(nn.Embedding(10, 8), nn.Flatten(), nn.Linear(16, 3)).to("xla")
    optimizer, process, usage = torch.optim.SGD(model.parameters(), 0.01, 0.9), psutil.Process(), []

    def train(tokens):
        optimizer.zero_grad()
        loss = model(tokens).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    for turn in range(1000):
        batches = [torch.randint(10, (1 + (turn + step * 7) % 300, 2)) for step in range(98)]
        for step, tokens in enumerate(MpDeviceLoader(batches, "xla")):
            loss = train(tokens)
            if step % 10 == 0:
                assert loss.item() >= 0
        thread = threading.Thread(target=train, args=(tokens,))
        thread.start()
        thread.join()
        torch_xla.sync()
        train(tokens + 10)
        with pytest.raises(IndexError):
            torch_xla.sync(wait=True)
        if turn in (199, 999):
            gc.collect()
            usage.append(
                (process.memory_info().rss >> 20, process.num_threads(), process.num_fds())
            )
    (memory, threads, files), later = usage
    assert (later[0] <= memory + 20, later[1] <= threads, later[2]) == (True, True, files), usage


@pytest.mark.skipif(psutil.virtual_memory().available < 12 << 30, reason="needs 12 GiB")
def test_a_tensor_of_more_than_2_to_the_31_elements():
    rows, columns = (1 << 16) + 8, 1 << 15
    by_row, by_column = (torch.arange(count) % 7 / 2 for count in (rows, columns))
    table = by_row.to("xla")[:, None] + by_column.to("xla")
    torch_xla.sync()
    table.mul_(2)
    table[-1, -1] = 100
    wanted = 2 * (by_row * columns + by_column.sum())
    wanted[-1] += 100 - 2 * (by_row[-1] + by_column[-1])
    assert table.numel() > 1 << 31
    assert torch.equal(table.sum(1).cpu(), wanted)
    assert torch.equal((table @ torch.ones(columns, 1).to("xla")).flatten().cpu(), wanted)
    assert torch.equal(table[-2].clone().cpu(), 2 * (by_row[-2] + by_column))
