"""Times an epoch of `markstep train --model mnist` against the usual eager script.

Both train the same net on the same IDX files, at the same batch size, in processes that take
turns. The eager script reads a torchvision `MNIST` through a `DataLoader`, and is tried with and
without a worker. Each run's second epoch is timed; testing and start-up are left out.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

BATCH_SIZE = 128
EPOCHS = 2


def run_eager_script(folder, workers):
    import torch
    from torchvision import datasets, transforms

    from markstep._datasets import detect
    from markstep._models.classifiers import mnist_net

    train = detect.read_dataset(folder).train

    class InMemoryMnist(datasets.MNIST):
        """torchvision's class, without its demand for unpacked files in `MNIST/raw`."""

        def _check_exists(self):
            return True

        def _load_data(self):
            return torch.from_numpy(train.images[:, 0]), torch.from_numpy(train.labels)

    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.286, 0.353)])
    dataset = InMemoryMnist(folder, transform=transform)
    loader = torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, shuffle=True, drop_last=True, num_workers=workers
    )
    model = mnist_net()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    for epoch in range(1, EPOCHS + 1):
        start = time.perf_counter()
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        print(f"epoch {epoch}/{EPOCHS}: {time.perf_counter() - start:.2f} s")


def last_epoch(arguments):
    """Returns the last epoch's seconds, and the percentage of them spent waiting for data."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if result.returncode:
        sys.exit(result.stderr)
    pattern = rf"epoch {EPOCHS}/{EPOCHS}: ([\d.]+) s(?:, ([\d.]+)% waiting)?"
    seconds, waiting = re.search(pattern, result.stdout).groups("0")
    return float(seconds), float(waiting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each script")
    parser.add_argument("--eager-workers", type=int, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.eager_workers is not None:
        run_eager_script(flags.data, flags.eager_workers)
        return

    train = f"-m markstep train --model mnist --epochs {EPOCHS} --batch-size {BATCH_SIZE}"
    scripts = {
        "markstep train": train.split(),
        "eager, no worker": [__file__, "--eager-workers", 0],
        "eager, one worker": [__file__, "--eager-workers", 1],
    }
    runs = {name: [] for name in scripts}
    for _ in range(flags.rounds):
        for name, arguments in scripts.items():
            runs[name].append(last_epoch([*arguments, "--data", flags.data]))

    medians = {name: statistics.median(seconds for seconds, _ in runs[name]) for name in runs}
    for name, seconds in medians.items():
        print(f"{name:<20}{seconds:>8.2f} s an epoch")
    ours = medians.pop("markstep train")
    waiting = statistics.median(share for _, share in runs["markstep train"])
    print(f"markstep takes {ours / min(medians.values()):.2f} of the faster eager script's time")
    print(f"markstep waits for data for {waiting:.1f}% of an epoch")


if __name__ == "__main__":
    main()
