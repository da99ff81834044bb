"""torchvision's ResNet with loader workers, mixup, a one-cycle schedule and averaged weights."""

import copy
import os
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.models.resnet import BasicBlock, ResNet
from torchvision.transforms import v2

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


class Digits(Dataset):
    def __init__(self, part, transform):
        digits = load_digits()
        self.images = torch.from_numpy(digits.images[part]).float().div(16)
        self.labels, self.transform = digits.target[part], transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index].expand(3, 8, 8)), self.labels[index]


def main():
    torch.manual_seed(int(os.environ.get("SEED", "0")))
    augment = v2.Compose([v2.Resize(34), v2.RandomCrop(32)])
    train = DataLoader(Digits(slice(704), augment), 64, shuffle=True, num_workers=1)
    test = DataLoader(Digits(slice(1400, None), v2.Resize(32)), 128, num_workers=1)
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10)
    model.layer4, model.fc = nn.Identity(), nn.Linear(256, 10)
    model.to(DEVICE, memory_format=torch.channels_last)
    average = copy.deepcopy(model).eval().requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=3 * len(train))
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)

    start = time.perf_counter()
    for _ in range(3):
        for images, labels in train:
            share, order = torch.distributions.Beta(0.2, 0.2).sample(), torch.randperm(len(labels))
            out = model((share * images + (1 - share) * images[order]).to(DEVICE))
            loss = share * criterion(out, labels) + (1 - share) * criterion(out, labels[order])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
            scheduler.step()
            current = model.state_dict()
            for name, value in average.state_dict().items():
                value.copy_(0.8 * value + 0.2 * current[name])
    print(f"trained in {time.perf_counter() - start:.3f} s")

    correct = torch.zeros(10)
    for images, labels in test:
        correct.index_add_(0, labels, (average(images.to(DEVICE)).argmax(1) == labels).float())
    torch.save({"model": model.state_dict(), "average": average.state_dict()}, "resnet.pth")
    accuracy = correct.sum() / len(test.dataset)
    print(f"final accuracy: {accuracy}")
    assert accuracy > 0.6


if __name__ == "__main__":
    main()
