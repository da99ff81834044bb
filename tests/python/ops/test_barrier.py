"""`xm.optimization_barrier_`, which changes no value and keeps the step one program."""

import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from eager_check import check_program, samples


def test_values_and_aliases_pass_through_a_barrier():
    def program(device, sync):
        stored = torch.randn(2, 3, 4, 4).to(device)
        image = torch.conv2d(stored, torch.randn(5, 3, 1, 1).to(device))
        flags, empty = image > 0, image[:0].clone()
        xm.optimization_barrier_([image[1], flags, image, stored, empty, torch.ones(2)])
        image[0].neg_()
        sync()
        return image, flags, stored + 1

    check_program(program)


def test_a_barrier_neither_cuts_the_step_nor_stops_gradients(device):
    x = torch.arange(3.0).to(device).requires_grad_()
    torch_xla.sync(wait=True)
    met.clear_all()
    y = x.exp()
    xm.optimization_barrier_([y])
    y.sum().backward()
    torch_xla.sync(wait=True)
    assert samples("ExecuteTime") == 1
    torch.testing.assert_close(x.grad.cpu(), torch.arange(3.0).exp())


def test_no_rewrite_crosses_a_barrier(device):
    def round_trip(between):
        wide = torch.ones(4).to(device).double()
        between([wide])
        return xm.get_stablehlo([wide.float()])

    assert "f64" not in round_trip(lambda tensors: None)
    text = round_trip(xm.optimization_barrier_)
    assert "stablehlo.optimization_barrier" in text
    assert "f64" in text
