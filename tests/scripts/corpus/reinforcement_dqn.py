"""Deep Q-learning in a grid: a replay buffer, a target network, and one action at a time."""

import os
import random
import time
from collections import deque

import torch
from torch import nn

seed = int(os.environ.get("SEED", "0"))
torch.manual_seed(seed)
random.seed(seed)
device = torch.device("mps" if torch.backends.mps.is_available() else "cpu")
SIDE, MOVES = 5, [(0, 1), (1, 0), (0, -1), (-1, 0)]
STATES = torch.eye(SIDE**2, device=device)


def move(cell, action):
    """Returns the next cell, or None at the goal, which is cell 0."""
    row, column = (
        min(max(place + change, 0), SIDE - 1)
        for place, change in zip(divmod(cell, SIDE), MOVES[action], strict=True)
    )
    return row * SIDE + column or None


def network():
    hidden = nn.Linear(SIDE**2, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(256, 4)).to(device)


def learn():
    cells, actions, following = zip(*random.choices(memory, k=128), strict=True)
    goes_on = torch.tensor([each is not None for each in following], device=device)
    wanted = torch.ones(128, device=device)
    with torch.no_grad():
        wanted[goes_on] = 0.9 * target(STATES[[each for each in following if each]]).max(1).values
    values = policy(STATES[list(cells)]).gather(1, torch.tensor(actions, device=device)[:, None])
    optimizer.zero_grad()
    nn.HuberLoss()(values, wanted.unsqueeze(1)).backward()
    for parameter in policy.parameters():
        parameter.grad.data.clamp_(-1, 1)
    optimizer.step()


policy, target = network(), network()
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
memory, cell = deque(maxlen=2000), None
start = time.perf_counter()
for step in range(1100):
    cell = cell if cell and step % 4 else random.randrange(1, SIDE**2)
    with torch.no_grad():
        is_greedy = random.random() < step / 1500
        action = policy(STATES[cell]).argmax().item() if is_greedy else random.randrange(4)
    memory.append((cell, action, move(cell, action)))
    cell = memory[-1][-1]
    if step >= 500:
        if step % 25 == 0:
            target.load_state_dict(policy.state_dict())
        learn()
print(f"trained in {time.perf_counter() - start:.3f} s")

exact = torch.tensor([0.9 ** (sum(divmod(cell, SIDE)) - 1) for cell in range(1, SIDE**2)])
error = (policy(STATES[1:]).amax(1).cpu() - exact).abs().mean().item()
torch.save(target.state_dict(), "target.pt")
print(f"final error of the values: {error}")
assert error < 0.15
