"""Arguments go by the names that they had in the release that a script was written for."""

import torch

import torch_xla.distributed.data_parallel as dp


def test_the_numbering_loader_takes_loader(device):
    loader = dp.ParallelLoader(loader=torch.arange(5, 7), devices=[device])
    assert [(n, x.item()) for n, x in loader.per_device_loader(device)] == [(0, 5), (1, 6)]
