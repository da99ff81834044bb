"""Optimises an image with L-BFGS, on features that hooks take from a frozen net."""

import os
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import nn
from torchvision.transforms.functional import resize, to_tensor
from torchvision.utils import save_image

torch.manual_seed(int(os.environ.get("SEED", "0")))
content, style = (
    resize(to_tensor(photo.copy()), [80, 96])[None] for photo in load_sample_images().images
)
layers = []
for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
    layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)]
    nn.init.kaiming_normal_(layers[-3].weight)
net = nn.Sequential(*layers).eval().requires_grad_(False)
features = {}
for layer in net[1::3]:
    layer.register_forward_hook(lambda module, _, output: features.update({module: output}))


def features_of(image):
    net(image)
    return list(features.values())


def gram(maps):
    rows = maps.view(maps.size(1), -1)
    return rows @ rows.t() / rows.size(1)


wanted_content, wanted_grams = features_of(content)[1], [gram(each) for each in features_of(style)]
image = content.clone().requires_grad_()
optimizer = torch.optim.LBFGS([image], history_size=10)
history = []


def closure():
    with torch.no_grad():
        image.clamp_(0, 1)
    optimizer.zero_grad()
    found = features_of(image)
    loss = F.mse_loss(found[1], wanted_content)
    for maps, wanted in zip(found, wanted_grams, strict=True):
        loss += 100 * F.mse_loss(gram(maps), wanted)
    loss.backward()
    history.append(loss.item())
    return loss


start = time.perf_counter()
for _ in range(6):
    optimizer.step(closure)
print(f"trained in {time.perf_counter() - start:.3f} s")
save_image(image, "stylised.png")
print(f"final share of the first loss: {min(history) / history[0]}")
assert min(history) < 0.2 * history[0]
