"""Builds the model for a data set, and decides what its input looks like."""

import copy
from typing import NamedTuple

import torch
from torch import nn

from markstep._datasets.dataset import Dataset
from markstep._models.sources import Source
from markstep._support.errors import CommandError, is_out_of_memory
from markstep._train.pixels import Standardizer
from markstep._train.settings import Settings

# Most of the libraries' models halve an image five times.
_LEAST_SIDE = 32


class ModelInput(NamedTuple):
    channels: int
    side: int
    standardize: Standardizer


def choose_input(source: Source, dataset: Dataset, settings: Settings) -> ModelInput:
    side = source.usual_side
    if source.takes_other_sides and dataset.train.is_in_memory:
        side = max(_LEAST_SIDE, *dataset.train.images.shape[2:])
    side = settings.image_size or side
    if source.statistics:
        return ModelInput(source.channels, side, Standardizer(*source.statistics))
    standardize = Standardizer.fitted_to(dataset.train, source.channels, side)
    return ModelInput(source.channels, side, standardize)


def build(source: Source, class_count: int, model_input: ModelInput, batch_size: int) -> nn.Module:
    """Returns the model on the CPU, once a copy of it has been seen to take such batches."""
    channels, side, _ = model_input
    try:
        model = source.build(class_count, side)
        if side != source.usual_side or batch_size == 1:
            with torch.no_grad():
                copy.deepcopy(model).train()(torch.zeros(min(2, batch_size), channels, side, side))
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        flag = f"--image-size {source.usual_side}"
        if batch_size == 1 and isinstance(error, ValueError):
            flag = "a larger --batch-size"
        raise CommandError(
            f"the model cannot train on batches of {batch_size}x{channels}x{side}x{side} "
            f"({cause}): try {flag}"
        ) from error
    return model
