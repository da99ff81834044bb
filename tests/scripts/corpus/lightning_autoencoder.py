"""An autoencoder in Lightning, with torchmetrics, a CSV log and the best checkpoint."""

import os
import time

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MeanAbsoluteError


class Autoencoder(L.LightningModule):
    def __init__(self, width=64):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            *(nn.Conv2d(1, width, 3, 2, 1), nn.ELU(), nn.Conv2d(width, width, 3, 2, 1), nn.ELU()),
            *(nn.ConvTranspose2d(width, width, 4, 2, 1), nn.ELU()),
            *(nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Sigmoid()),
        )
        self.error = MeanAbsoluteError()

    def training_step(self, images, _index):
        noisy = images + 0.2 * torch.randn(images.shape, device=self.device)
        loss = nn.functional.binary_cross_entropy(self.net(noisy), images)
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, images, _index):
        self.error(self.net(images), images)
        self.log("error", self.error)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 3e-3)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]


L.seed_everything(int(os.environ.get("SEED", "0")))
images = torch.tensor(load_digits().images, dtype=torch.float)[:, None] / 16
images = nn.functional.interpolate(images, scale_factor=2, mode="bilinear")
train, validation = DataLoader(images[:1500], 64, shuffle=True), DataLoader(images[1500:], 128)
best = ModelCheckpoint("checkpoints", "best", monitor="error")
trainer = L.Trainer(
    max_epochs=4,
    gradient_clip_val=1.0,
    callbacks=[best],
    logger=CSVLogger("logs"),
    log_every_n_steps=10,
    enable_progress_bar=False,
)
start = time.perf_counter()
trainer.fit(Autoencoder(), train, validation)
print(f"trained in {time.perf_counter() - start:.3f} s")

(scores,) = trainer.validate(Autoencoder.load_from_checkpoint(best.best_model_path), validation)
assert abs(scores["error"] - best.best_model_score) < 1e-4
print(f"final error: {scores['error']}")
assert scores["error"] < 0.1
