"""A convolutional GAN, with one tensor of labels that is filled again for each loss."""

import os
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torchvision.utils import save_image

torch.manual_seed(int(os.environ.get("SEED", "0")))
device = torch.device("cuda:0" if torch.cuda.device_count() > 0 else "cpu")
images = torch.tensor(load_digits().images, dtype=torch.float32).unsqueeze(1) / 8 - 1
images = nn.functional.interpolate(images, size=16, mode="bilinear")


def initialise(module):
    if "Conv" in type(module).__name__:
        nn.init.normal_(module.weight.data, 0.0, 0.02)


generator = nn.Sequential(
    *(nn.ConvTranspose2d(32, 64, 4, bias=False), nn.BatchNorm2d(64), nn.ReLU(True)),
    *(nn.ConvTranspose2d(64, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU(True)),
    *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Tanh()),
).to(device)
critic = nn.Sequential(
    *(nn.utils.spectral_norm(nn.Conv2d(1, 32, 4, 2, 1)), nn.LeakyReLU(0.2, True)),
    *(nn.Conv2d(32, 64, 4, 2, 1, bias=False), nn.BatchNorm2d(64), nn.LeakyReLU(0.2, True)),
    *(nn.Conv2d(64, 1, 4), nn.Sigmoid(), nn.Flatten(0)),
).to(device)
generator_optimizer, critic_optimizer = (
    torch.optim.Adam(net.apply(initialise).parameters(), 1e-3, betas=(0.5, 0.999))
    for net in (generator, critic)
)
criterion, label = nn.BCELoss(), torch.empty(64, device=device)
start = time.perf_counter()
for step in range(80):
    critic.zero_grad()
    real = images[torch.randint(len(images), (64,))].to(device)
    criterion(critic(real), label.fill_(1)).backward()
    fake = generator(torch.randn(64, 32, 1, 1, device=device))
    criterion(critic(fake.detach()), label.fill_(0)).backward()
    critic_optimizer.step()
    generator.zero_grad()
    verdicts = critic(fake)
    criterion(verdicts, label.fill_(1)).backward()
    generator_optimizer.step()
    if step % 25 == 0:
        print(f"step {step}: the critic gives fakes {verdicts.mean().item():.3f}")
print(f"trained in {time.perf_counter() - start:.3f} s")

with torch.no_grad():
    fake = generator(torch.randn(512, 32, 1, 1, device=device)).cpu()
save_image(fake[:64], "fakes.png", normalize=True)
torch.save(critic.state_dict(), "critic.pth")
gap = (fake.mean(0) - images.mean(0)).abs().mean()
print(f"final gap between the mean images: {gap}")
assert gap < 0.25
