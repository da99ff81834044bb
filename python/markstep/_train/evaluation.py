"""Measures a model's loss and accuracy on every test image."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from markstep._data.parallel_loader import MpDeviceLoader
from markstep._distributed import replicas
from markstep._distributed.collectives import collective_broadcast
from markstep._train.batches import Batch
from markstep._train.job import Job


class Scores(NamedTuple):
    loss: float
    top1: float  # In percent, as is the next.
    top5: float

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}, top-1 {self.top1:.2f}%, top-5 {self.top5:.2f}%"


@torch.no_grad()
def evaluate(job: Job, model: nn.Module) -> Scores:
    """Gives the scores of the master's model, which a checkpoint holds. All processes call it."""
    first = job.learners[0]
    batches: Iterable[Batch] = job.batches.for_test()
    if first.device.type == "xla":
        batches = MpDeviceLoader(batches, first.device, device_prefetch_size=2)
    model.eval()
    with _masters_buffers(model):
        sums = [score_sums(first.predict(model, images), labels) for images, labels in batches]
    own = torch.stack([torch.zeros(3), *(each.cpu() for each in sums)]).double().sum(0)
    total = torch.stack(replicas.exchange("the test scores", own)).sum(0)
    loss, top1, top5 = (total / len(job.dataset.test)).tolist()
    return Scores(loss, 100 * top1, 100 * top5)


@contextmanager
def _masters_buffers(model: nn.Module) -> Iterator[None]:
    """Gives the model the master's buffers until the context ends.

    Replicas share their weights, but not their batch-norm statistics.
    """
    buffers = list(model.buffers()) if replicas.process_count() > 1 else []
    own = [each.clone() for each in buffers]
    collective_broadcast(buffers)
    yield
    for buffer, kept in zip(buffers, own, strict=True):
        buffer.copy_(kept)


def score_sums(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Returns the batch's summed loss, and its numbers of top-1 and top-5 hits."""
    loss = functional.cross_entropy(logits, labels, reduction="sum")
    hits = logits.topk(min(5, logits.size(1))).indices == labels[:, None]
    return torch.stack([loss, hits[:, 0].sum().float(), hits.sum().float()])
