"""An optimizer's state moves when its parameters have moved, and only then."""

import copy
import io
import sys

import pytest
import torch
from torch import nn

import torch_xla


class Offloading(torch.optim.Optimizer):
    """Keeps its momentum on the host."""

    def __init__(self, parameters, makes_state_early):
        super().__init__(parameters, {})
        for weight in self.param_groups[0]["params"] if makes_state_early else ():
            self.state[weight]["velocity"] = torch.zeros(weight.shape)

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            velocity = self.state[weight].setdefault("velocity", torch.zeros(weight.shape))
            weight.sub_(0.1 * velocity.mul_(0.9).add_(weight.grad.cpu()).to(weight.device))


def make_model():
    return nn.ParameterList([torch.tensor(2.0), torch.tensor([1.0, -3.0])])


def step(model, optimizer):
    def closure():
        optimizer.zero_grad()
        loss = sum(weight.pow(4).sum().cpu() for weight in model)
        loss.backward()
        return loss

    if isinstance(optimizer, torch.optim.LBFGS):
        optimizer.step(closure)
    else:
        closure()
        optimizer.step()


def assert_same_as_eager(program):
    results = [[weight.detach().cpu() for weight in program(place)] for place in ("xla", "cpu")]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("makes_state_early", [False, True])
def test_state_on_the_host_stays_there(makes_state_early):
    def program(place):
        model = make_model().to(place)
        optimizer = Offloading(model.parameters(), makes_state_early)
        for _ in range(3):
            step(model, optimizer)
            model.cpu().to(place)
        return model

    assert_same_as_eager(program)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9}),
        ("Adam", {}),
        ("Adam", {"fused": True}),
        ("Adagrad", {}),
        ("NAdam", {}),
        ("ASGD", {}),
        ("LBFGS", {"max_iter": 2}),
    ],
)
def test_state_follows_to_the_device_and_back(name, options):
    def program(place):
        model = make_model()
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)
        for each in (place, "cpu", "cpu", place, place, "cpu"):
            step(model.to(each), optimizer)
        return model

    assert_same_as_eager(program)


def test_state_follows_one_parameter_of_a_group():
    def program(place):
        model = make_model()
        optimizer = torch.optim.Adam(model.parameters())
        step(model, optimizer)
        model[1].grad, model[1].data = None, model[1].data.to(place)
        step(model, optimizer)
        assert optimizer.state[model[1]]["step"].is_cpu
        return model

    assert_same_as_eager(program)


def test_state_that_was_loaded_on_the_host_follows():
    def program(place):
        model = make_model().to(place)
        optimizer = torch.optim.Adam(model.parameters())
        step(model, optimizer)
        model.cpu()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        step(model.to(place), optimizer)
        return model

    assert_same_as_eager(program)


@pytest.mark.parametrize("name", ["Adam", "NAdam", "ASGD"])
def test_counts_stay_on_the_host_whatever_the_map_location(name):
    def program(place):
        model, file = make_model().to(place), io.BytesIO()
        optimizer = getattr(torch.optim, name)(model.parameters())
        step(model, optimizer)
        torch.save(optimizer.state_dict(), file)
        optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location=place))
        step(model, optimizer)
        assert optimizer.state[model[0]]["step"].is_cpu
        return model

    assert_same_as_eager(program)


@pytest.mark.parametrize("count", [1, 20])
def test_our_hooks_cost_a_step_few_frames_however_many_weights(device, count):
    weights = [torch.nn.Parameter(torch.ones(2).to(device)) for _ in range(count)]
    optimizer, modules = torch.optim.AdamW(weights), []

    def on_event(frame, event, _argument):
        if event == "call":
            modules.append(frame.f_globals.get("__name__", ""))

    for weight in weights:
        weight.grad = torch.ones_like(weight)
    for profiler in (None, None, None, on_event):
        sys.setprofile(profiler)
        try:
            optimizer.step()
        finally:
            sys.setprofile(None)
        torch_xla.sync(wait=True)
    assert 0 < sum(name.startswith("markstep.") for name in modules) <= 14
