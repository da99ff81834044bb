"""Proximal policy optimisation over many NumPy environments, with rollouts in ready buffers."""

import os
import time

import numpy as np
import torch
from torch import nn
from torch.distributions import Normal

seed = int(os.environ.get("SEED", "0"))
torch.manual_seed(seed)
random = np.random.default_rng(seed)
STEPS, WORLDS = 16, 128


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh())
        self.actor, self.critic = nn.Linear(256, 2), nn.Linear(256, 1)
        self.log_spread = nn.Parameter(torch.full((2,), -0.5))
        nn.init.orthogonal_(self.actor.weight, 0.01)

    def act(self, state, action=None):
        """The agent has no `forward`, and is never called itself."""
        hidden = self.body(state)
        choice = Normal(self.actor(hidden), self.log_spread.exp())
        action = choice.sample() if action is None else action
        return action, choice.log_prob(action).sum(-1), self.critic(hidden).squeeze(-1)


agent = Agent()
optimizer = torch.optim.Adam(agent.parameters(), 1e-3, eps=1e-5)
states, actions = torch.zeros(2, STEPS, WORLDS, 2)
log_chances, values, rewards, returns = torch.zeros(4, STEPS, WORLDS)
start = time.perf_counter()
for _ in range(16):
    places = random.uniform(-1, 1, (WORLDS, 2))
    for t in range(STEPS):
        states[t] = torch.Tensor(places)
        with torch.no_grad():
            action, log_chances[t], values[t] = agent.act(states[t])
        actions[t] = action
        places += 0.2 * np.clip(action.numpy(), -1, 1)
        rewards[t] = torch.tensor(-np.linalg.norm(places, axis=1))
    future = 0
    for t in reversed(range(STEPS)):
        returns[t] = future = rewards[t] + 0.7 * future
    for _ in range(16):
        rows = random.choice(STEPS, 4, replace=False)
        _, log_chance, value = agent.act(states[rows], actions[rows])
        advantage, ratio = (returns - values)[rows], (log_chance - log_chances[rows]).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        optimizer.zero_grad()
        (0.5 * (value - returns[rows]).square().mean() - gain).backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

torch.save({"agent": agent.state_dict(), "values": values}, "agent.pt")
print(f"final reward: {rewards.mean()}")
assert rewards.mean() > -0.45
