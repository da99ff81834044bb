"""A training step in plain PyTorch, eager or compiled."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from markstep._bench.protocol import Compilation
from markstep._bench.workloads import Workload


class Step:
    """An eager step. It starts from a batch on the host, as a loader gives."""

    def __init__(self, workload: Workload, device: torch.device, channels_last: bool) -> None:
        self._workload = workload
        self._device = device
        self._model = workload.model.to(device)
        self._layout = torch.preserve_format
        if channels_last and workload.inputs.dim() == 4:
            self._layout = torch.channels_last
            self._model.to(memory_format=self._layout)
        self.optimizer = workload.make_optimizer(self._model.parameters())
        self._loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = self._forward
        self._update: Callable[[], object] = self.optimizer.step

    def time(self, count: int) -> float:
        """Returns the mean seconds of `count` steps, counted until all their work is done."""
        start = time.perf_counter()
        for _ in range(count):
            inputs = self._workload.inputs.to(self._device, memory_format=self._layout)
            labels = self._workload.labels.to(self._device)
            self.optimizer.zero_grad()
            loss = self._loss(inputs, labels)
            loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
            self._update()
            self._end_step()
        self._wait()
        loss.item()  # Raises if a step failed in the background.
        return (time.perf_counter() - start) / count

    def compilation(self) -> Compilation | None:
        return None

    def _forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self._workload.loss(self._model, inputs, labels)

    def _end_step(self) -> None:
        """An eager step has ended when its last op returns."""

    def _wait(self) -> None:
        """An eager step leaves nothing running."""


class TunedStep(Step):
    """An eager step with channels-last images and a fused optimizer."""

    def __init__(self, workload: Workload) -> None:
        fused = replace(workload, make_optimizer=partial(workload.make_optimizer, fused=True))
        super().__init__(fused, torch.device("cpu"), channels_last=True)


class CompiledStep(Step):
    def __init__(self, workload: Workload) -> None:
        # Channels-last is the layout that Inductor's CPU convolutions are fastest in.
        super().__init__(workload, torch.device("cpu"), channels_last=True)
        self._loss, self._update = torch.compile(self._loss), torch.compile(self._update)
