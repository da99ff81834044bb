"""A training step on markstep."""

import torch_xla
import torch_xla.core.xla_model as xm
from markstep._bench.protocol import Compilation
from markstep._bench.steps import Step
from markstep._bench.workloads import Workload
from torch_xla._native import engine
from torch_xla.debug import metrics


class LazyStep(Step):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, torch_xla.device(), channels_last=False)

    def compilation(self) -> Compilation:
        graph_count, nanoseconds, _ = metrics.metric_data("CompileTime") or (0, 0.0, ())
        return Compilation(graph_count, nanoseconds / 1e9, engine.instruction_set())

    def _end_step(self) -> None:
        torch_xla.sync()

    def _wait(self) -> None:
        xm.wait_device_ops()
