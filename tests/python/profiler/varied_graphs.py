"""Compiles several graphs in a capture, and prints what each compile should be called and is."""

import json
import sys

import torch
from captured import capturing, of_kind
from torch import nn

import torch_xla


def main(device, logdir):
    generator, critic = nn.Linear(7, 11).to(device), nn.Linear(11, 3).to(device)
    optimizers = [torch.optim.SGD(each.parameters()) for each in (generator, critic)]

    def score(rows):
        return critic(generator(torch.ones(rows, 7).to(device)).tanh()).sigmoid().mean()

    def train_generator(rows, clips=False):
        score(rows).backward(inputs=list(generator.parameters()))
        if clips:
            generator.weight.grad.clamp_(-1, 1)
        optimizers[0].step()

    def train_critic(rows):
        score(rows).neg().backward(inputs=list(critic.parameters()))
        optimizers[1].step()

    kept = []
    parts = [
        ("first", lambda: train_generator(5)),
        ("first", lambda: train_critic(5)),
        ("first", lambda: kept.append(score(5).detach())),
        ("first", lambda: kept.append(generator.bias.detach().cosh())),
        ("first", lambda: kept.append(critic.bias.detach().cosh())),
        ("shape", lambda: train_critic(6)),
        ("ops", lambda: train_generator(5, clips=True)),
    ]
    torch_xla.sync()
    with capturing(logdir) as events:
        for _, part in parts:
            part()
            generator.zero_grad()
            critic.zero_grad()
            torch_xla.sync()
    expected = [f"compile ({what})" for what, _ in parts]
    print(json.dumps([expected, [event["name"] for event in of_kind(events, "compile")]]))


if __name__ == "__main__":
    main(torch_xla.device(), sys.argv[1])
