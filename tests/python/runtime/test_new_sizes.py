"""A model gives eager's results when its input changes size from step to step."""

import copy

import pytest
import torch
from torch import nn

import torch_xla


def separable():
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.SiLU()]
    layers += [
        nn.Conv2d(32, 32, 3, 2, 1, groups=32),
        nn.BatchNorm2d(32),
        nn.SiLU(),
        nn.Conv2d(32, 16, 1),
    ]
    return nn.Sequential(*layers, nn.AvgPool2d(2))


def encoder():
    return nn.TransformerEncoderLayer(32, 2, 64, 0.0, "gelu", batch_first=True, norm_first=True)


CASES = {
    "batch": (separable, [(n, 3, 20, 20) for n in (33, 35, 37, 38, 41, 43)]),
    "image": (separable, [(5, 3, n, n + 6) for n in (44, 46, 47, 50, 52, 54)]),
    "folded": (lambda: separable().eval(), [(n, 3, 20, 20) for n in (33, 35, 37, 38, 41, 43)]),
    "length": (encoder, [(7, n, 32) for n in (41, 43, 44, 45, 47, 50)]),
}


@pytest.mark.parametrize(("make", "shapes"), CASES.values(), ids=CASES)
def test_results_are_eagers(make, shapes):
    torch.manual_seed(0)
    eager = make().double()
    ours = copy.deepcopy(eager).float().to("xla")

    def results(model, batch):
        model.zero_grad()
        with torch.set_grad_enabled(model.training):
            output = model(batch)
        if model.training:
            output.square().mean().backward()
        torch_xla.sync()
        return [output, *(each.grad for each in model.parameters() if model.training)]

    for shape in shapes:
        batch = torch.randn(shape)
        found = [each.cpu().double() for each in results(ours, batch.to("xla"))]
        torch.testing.assert_close(found, results(eager, batch.double()), rtol=1e-4, atol=2e-5)
