"""Trains a small convolutional net to tell shapes apart, in plain PyTorch.

It has never heard of markstep. Run it both ways, and compare the times:

    python plain_pytorch.py
    markstep run plain_pytorch.py
"""

import argparse
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SIDE = 32


def draw_shapes(count):
    """Returns noisy images of discs, squares, diamonds and crosses, and which each one is."""
    labels = torch.randint(4, (count,))
    centre_x, centre_y = (10 + 12 * torch.rand(count, 1, 1) for _ in range(2))
    radius = 5 + 4 * torch.rand(count, 1, 1)
    x = (torch.arange(SIDE).view(1, 1, SIDE) - centre_x).abs() / radius
    y = (torch.arange(SIDE).view(1, SIDE, 1) - centre_y).abs() / radius
    disc, square, diamond = x**2 + y**2 < 1, torch.maximum(x, y) < 1, x + y < 1
    cross = square & (torch.minimum(x, y) < 0.3)
    shapes = torch.stack([disc, square, diamond, cross], 1)[torch.arange(count), labels]
    return (shapes + 0.5 * torch.randn(count, SIDE, SIDE)).unsqueeze(1), labels


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--images", type=int, default=2560, help="the size of the training set")
    flags = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(*draw_shapes(flags.images)), batch_size=64, shuffle=True)
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 4))
    model = nn.Sequential(block(1, 32), block(32, 64), block(64, 128), head).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, flags.epochs * len(loader))

    start = time.perf_counter()
    for epoch in range(flags.epochs):
        total = 0.0
        for images, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")
    print(f"trained in {time.perf_counter() - start:.1f} s")

    images, labels = draw_shapes(256)
    model.eval()
    with torch.no_grad():
        guesses = model(images.to(device)).argmax(1).cpu()
    print(f"test accuracy: {(guesses == labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
