"""Cuts a data set into batches.

A training batch depends only on the seed, the epoch and its place in it. So a run can resume at
any step, and gives the same result with any number of workers.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from markstep._datasets.dataset import Augmentation, Dataset, Examples
from markstep._support.errors import CommandError
from markstep._train import pixels
from markstep._train.model import ModelInput
from markstep._train.settings import Settings

Batch: TypeAlias = tuple[torch.Tensor, torch.Tensor]


class Batches:
    """Makes `(images, labels)` as CPU tensors, for one of `process_count` processes."""

    def __init__(
        self,
        dataset: Dataset,
        model_input: ModelInput,
        settings: Settings,
        process_index: int = 0,
        process_count: int = 1,
    ) -> None:
        self._own = slice(process_index, None, process_count)
        self._dataset = dataset
        self._input = model_input
        self._settings = settings
        self.augmentation = dataset.augmentation if settings.augment else Augmentation.NONE
        replicas = settings.model_count
        if len(dataset.train) < replicas:
            raise CommandError(f"{len(dataset.train)} images are too few for {replicas} replicas")
        self.batch_size = min(settings.batch_size, len(dataset.train) // replicas)
        # A short last step is left out: it would be a second graph to compile.
        self.steps_per_epoch = len(dataset.train) // (self.batch_size * replicas)

    def for_training(self, steps: range) -> Iterator[Batch]:
        """Yields a batch for each replica in turn, for steps counted from the start of the run."""
        return _made_ahead(self._training_jobs(steps), self._settings.workers)

    def for_test(self) -> Iterator[Batch]:
        """Yields this process's share of the test images, with none added to even them out."""
        rows, size = np.arange(len(self._dataset.test)), self._settings.test_batch_size
        return self._of_test_rows(rows[start : start + size] for start in rows[::size][self._own])

    def for_timing_test(self, count: int) -> Iterator[Batch]:
        """Yields `count` full batches, going round the test images."""
        rows, total = np.arange(self._settings.test_batch_size), len(self._dataset.test)
        return self._of_test_rows((rows + n * len(rows)) % total for n in range(count)[self._own])

    def _of_test_rows(self, batches: Iterable[NDArray[np.int64]]) -> Iterator[Batch]:
        jobs = (partial(self._make, self._dataset.test, rows, None) for rows in batches)
        return _made_ahead(jobs, self._settings.workers)

    def _training_jobs(self, steps: range) -> Iterator[Callable[[], Batch]]:
        train, replicas = self._dataset.train, self._settings.model_count
        for step in steps:
            epoch, place = divmod(step, self.steps_per_epoch)
            if step == steps.start or place == 0:
                random = np.random.default_rng([self._settings.seed, epoch])
                order = random.permutation(len(train))
                draws = None
                if self.augmentation is not Augmentation.NONE:
                    draws = random.random((len(train), pixels.DRAWS_PER_IMAGE), np.float32)
            for batch in range(place * replicas, (place + 1) * replicas)[self._own]:
                rows = order[batch * self.batch_size : (batch + 1) * self.batch_size]
                yield partial(self._make, train, rows, None if draws is None else draws[rows])

    def _make(
        self, examples: Examples, rows: NDArray[np.int64], draws: NDArray[np.float32] | None
    ) -> Batch:
        channels, side, standardize = self._input
        images = pixels.load(examples, rows, channels, side, self.augmentation, draws)
        return torch.from_numpy(standardize(images)), torch.from_numpy(examples.labels[rows])


def _made_ahead(jobs: Iterable[Callable[[], Batch]], workers: int) -> Iterator[Batch]:
    """Yields the jobs' batches in order, while `workers` threads prepare the next ones.

    Threads will do, since decoding and resizing release the GIL.
    """
    if workers == 0:
        yield from (job() for job in jobs)
        return
    pool = ThreadPoolExecutor(workers, "markstep-worker")
    started: deque[Future[Batch]] = deque()
    try:
        for job in jobs:
            started.append(pool.submit(job))
            if len(started) > workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
