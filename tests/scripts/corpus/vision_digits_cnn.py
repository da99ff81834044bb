"""A first convolutional net: argparse, a DataLoader, dropout, a step schedule and a report."""

import argparse
import os
import time

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--save-model", action="store_true")
parser.add_argument("--seed", type=int, default=os.environ.get("SEED", "0"))
args = parser.parse_args()
torch.manual_seed(args.seed)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

digits = load_digits()
images = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, size=24, mode="bilinear")
train_set, test_set = random_split(TensorDataset(images, torch.tensor(digits.target)), [0.8, 0.2])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.hidden, self.out = nn.Linear(64 * 10 * 10, 96), nn.Linear(96, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv2(F.relu(self.conv1(x)))), 2)
        x = F.dropout(F.relu(self.hidden(x.view(x.size(0), -1))), 0.3, self.training)
        return F.log_softmax(self.out(x), dim=1)


model = Net().to(device)
optimizer = torch.optim.Adadelta(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.7)
losses = []
start = time.perf_counter()
for _ in range(args.epochs):
    for batch in DataLoader(train_set, batch_size=64, shuffle=True):
        data, target = (each.to(device) for each in batch)
        optimizer.zero_grad()
        loss = F.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    scheduler.step()
print(f"trained in {time.perf_counter() - start:.3f} s")

model.eval()
data, target = test_set[:]
with torch.no_grad():
    matrix = confusion_matrix(target, model(data.to(device)).argmax(1).numpy())
plt.plot(losses)
plt.savefig("loss.png")
if args.save_model:
    torch.save(model.state_dict(), "digits.pt")
accuracy = matrix.trace() / matrix.sum()
print(f"final accuracy: {accuracy}")
assert accuracy > 0.8
