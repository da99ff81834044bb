"""A training step on markstep."""

from markstep import device, sync
from markstep._bench.protocol import Compilation
from markstep._bench.steps import Step
from markstep._bench.workloads import Workload
from markstep._runtime import metrics
from markstep._runtime.native import engine
from markstep._runtime.step import wait_device_ops


class LazyStep(Step):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, device(), channels_last=False)

    def compilation(self) -> Compilation:
        graph_count, nanoseconds, _ = metrics.metric_data("CompileTime") or (0, 0.0, ())
        return Compilation(graph_count, nanoseconds / 1e9, engine.instruction_set())

    def _end_step(self) -> None:
        sync()

    def _wait(self) -> None:
        wait_device_ops()
