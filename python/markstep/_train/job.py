"""Sets up all that a training run or a benchmark works with."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

import markstep
from markstep._data.data_parallel import DataParallel
from markstep._data.parallel_loader import MpDeviceLoader
from markstep._datasets import description, fake, fingerprint
from markstep._datasets.dataset import Dataset
from markstep._distributed import replicas
from markstep._distributed.collectives import broadcast_master_param
from markstep._models import sources
from markstep._runtime.native import engine
from markstep._support import environment
from markstep._support.errors import CommandError
from markstep._train import model
from markstep._train.batches import Batches
from markstep._train.learner import Learner
from markstep._train.settings import Settings

# A batch of large images takes tens of megabytes, and a few are enough to keep the device fed.
_BATCHES_AHEAD = 4


@dataclass(frozen=True)
class Job:
    settings: Settings
    dataset: Dataset
    model_input: model.ModelInput
    batches: Batches
    parallel: DataParallel
    learners: list[Learner]  # Of this process's replicas.

    @property
    def is_master(self) -> bool:
        """Whether this process reports and saves."""
        return replicas.process_index() == 0

    @cached_property
    def data_fingerprint(self) -> str:
        return fingerprint.of_examples(self.dataset.train)

    def describe_data(self) -> None:
        if self.is_master:
            print(description.describe(self.dataset, self.batches.augmentation), file=sys.stderr)

    def on_each_replica(self, loop: Callable[[Learner, Any], Any], batches: Iterable[Any]) -> Any:
        """Returns what `loop(learner, its batches)` gives on this process's first replica."""
        if replicas.process_count() == 1:
            return self.parallel(
                lambda _, own, *__: loop(self.learners[replicas.ordinal()], own), batches
            )[0]
        (learner,) = self.learners
        return loop(learner, MpDeviceLoader(batches, "xla", device_prefetch_size=_BATCHES_AHEAD))


def prepare(settings: Settings, dataset: Dataset | None) -> Job:
    """Builds the replicas, and fake data if `dataset` is None."""
    devices = _claim_devices(settings.replicas // replicas.process_count())
    source = sources.find(settings.model, settings.pretrained)
    if dataset is None:
        side = settings.image_size or source.usual_side
        per_step = settings.batch_size * settings.model_count
        dataset = fake.make((source.channels, side, side), source.usual_class_count, per_step)
    model_input = model.choose_input(source, dataset, settings)
    batches = Batches(
        dataset, model_input, settings, replicas.process_index(), replicas.process_count()
    )

    torch.manual_seed(settings.seed)
    network = model.build(source, len(dataset.class_names), model_input, batches.batch_size)
    for ordinal, device in enumerate(
        devices, replicas.process_index()
    ):  # Or all would drop out alike.
        markstep.manual_seed(settings.seed + ordinal, device)
    parallel = DataParallel(network, devices, numbered=False, device_prefetch_size=_BATCHES_AHEAD)
    if replicas.process_count() > 1:  # Hosts with other CPUs may draw other first weights.
        broadcast_master_param(parallel.models[0])
    learners = [Learner(copy, settings, n == 0) for n, copy in enumerate(parallel.models)]
    return Job(settings, dataset, model_input, batches, parallel, learners)


def _claim_devices(count: int) -> list[str]:
    try:
        if engine.device_count() < count and not engine.has_started():
            environment.DEVICE_COUNT.set(count)
        devices = replicas.usable_devices()
    except (RuntimeError, ValueError) as error:
        raise CommandError(f"cannot start {count} replicas: {error}") from error
    if len(devices) < count:
        raise CommandError(f"cannot start {count} replicas: the device count is {len(devices)}")
    return devices[:count]
