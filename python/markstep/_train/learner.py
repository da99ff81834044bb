"""One replica's model and optimizer, and what a step does to them."""

import copy
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from markstep._distributed.optimizer_step import optimizer_step
from markstep._train.settings import Settings


class Learner:
    def __init__(self, model: nn.Module, settings: Settings, is_master: bool) -> None:
        self.model = model
        self.device = next(model.parameters()).device
        # Each replica resumes its own running statistics, which the first step must not replace.
        buffers = [name for name, _ in self.model.named_buffers()]
        vars(self.model)["_ddp_params_and_buffers_to_ignore"] = buffers
        self.optimizer = _make_optimizer(model, settings)
        self.average = None
        if is_master and settings.ema is not None:
            self.average = MovingAverage(model, settings.ema)
        self._settings = settings

    def train_step(
        self, images: torch.Tensor, labels: torch.Tensor, step: int, learning_rate: float
    ) -> torch.Tensor:
        """Records one update, and returns the loss."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.zero_grad()
        logits = self.predict(self.model, images)
        smoothing = self._settings.label_smoothing
        loss = functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer_step(self.optimizer)
        if self.average:
            self.average.update(step)
        return loss.detach()

    def is_finite(self) -> bool:
        """Whether all that a checkpoint would hold of this replica is free of NaN and infinity."""
        models = [self.model, *([self.average.model] if self.average else [])]
        state = [each for model in models for each in _float_state(model)]
        state += [each for entry in self.optimizer.state.values() for each in entry.values()]
        # In NumPy, since a PyTorch op would leave OpenMP's threads spinning on the step's cores.
        arrays = (each.detach().cpu().numpy() for each in state if isinstance(each, torch.Tensor))
        return all(np.isfinite(each).all() for each in arrays)

    def predict(self, model: nn.Module, images: torch.Tensor) -> torch.Tensor:
        """Returns float32 logits, whatever precision the model ran in."""
        precision: AbstractContextManager[object] = nullcontext()
        if self._settings.bf16:
            precision = torch.autocast(self.device.type, torch.bfloat16)
        with precision:
            logits: torch.Tensor = model(images)
        return logits.float()


class MovingAverage:
    """A copy of a model that trails its weights and batch-norm statistics."""

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.model = copy.deepcopy(source).requires_grad_(False)
        self._decay = decay
        self._sources, self._averages = _float_state(source), _float_state(self.model)

    @torch.no_grad()
    def update(self, step: int) -> None:
        # A short memory at first, or the random first weights would linger for the whole run.
        decay = min(self._decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)


def _float_state(model: nn.Module) -> list[torch.Tensor]:
    return [each for each in (*model.parameters(), *model.buffers()) if each.is_floating_point()]


def _make_optimizer(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    parameters, lr, decay = model.parameters(), settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, settings.momentum, weight_decay=decay)
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, lr, weight_decay=decay, momentum=settings.momentum)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, lr, weight_decay=decay)
