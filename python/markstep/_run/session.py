"""The device's side of a plain script: its start, its steps, and the return to the host.

Importing this module loads the engine.
"""

import functools
import sys

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from markstep import _api  # noqa: F401  Starts markstep.
from markstep._run import (
    appearance,
    collectives,
    extension_ops,
    host_work,
    mixing,
    moving,
    stand_ins,
    work,
)
from markstep._run.imports import when_imported
from markstep._run.ledger import Ledger
from markstep._run.model import Backoff
from markstep._runtime import step, sync_causes
from markstep._runtime.native import engine
from markstep._runtime.optimizers import parameters_of
from markstep._torch import serialization

# How many times its allowance the device may lose while a graph waits for its backward pass.
_PATIENCE_WITH_OPEN_GRAPH = 4


class Session:
    """One stay on the device, from the first model's move until all return."""

    _has_ever_begun = _is_open = False

    def __init__(self) -> None:
        Session._has_ever_begun = Session._is_open = True
        _prepare_process()
        _keep_dynamo_out()
        self.ledger = Ledger()
        self._has_open_graph = self._has_unended_backward = False
        self._evaluated_layers: set[int] = set()
        self._optimizer_looks = Backoff()

    @staticmethod
    def is_device_the_scripts() -> bool:
        """Whether the script has used the device by itself."""
        return engine.has_started() and not Session._has_ever_begun

    def upload(self, upload: moving.Upload) -> None:
        self.ledger.excuse_upload(upload.run())

    def should_retreat(self) -> bool:
        return self.ledger.is_overdrawn(_PATIENCE_WITH_OPEN_GRAPH if self._has_open_graph else 1)

    def before_call(self) -> None:
        """Ends a step that no optimizer has ended: its update is by hand, or it accumulates."""
        if self._has_unended_backward:
            self._end_step(sync_causes.BACKWARD)

    def after_call(self, module: nn.Module, output: object, is_training: bool) -> None:
        if is_training:
            self._has_open_graph = True
        elif module._modules:
            moving.take_results(work.tensors_in([output]), self._end_evaluation)
        else:
            # A lone layer is mostly one of several that the script calls in turn. Its next call
            # shows that a round is over.
            if id(module) in self._evaluated_layers:
                self._end_evaluation()
            self._evaluated_layers.add(id(module))

    def after_backward(self) -> None:
        self._has_open_graph, self._has_unended_backward = False, True

    def after_update(self) -> None:
        self._end_step(sync_causes.OPTIMIZER)

    def stragglers_of(self, optimizer: Optimizer) -> list[Tensor]:
        """Returns, now and then, the few parameters that the optimizer still updates on the host.

        A script that calls `model.forward`, or another method, calls only the model's layers.
        """
        if not self._optimizer_looks.is_due():
            return []
        weights = parameters_of(optimizer)
        rest = [each for each in weights if type(each) is nn.Parameter and each.is_cpu]
        if 2 * work.size_of(rest) > work.size_of(weights):
            return []
        return [x for x in rest if x.grad is not None and x.grad.layout == torch.strided]

    def after_fork(self) -> None:
        self._has_unended_backward = False  # The step is the parent's.

    def close(self) -> None:
        engine.submit(engine.default_device())
        engine.wait(engine.default_device())
        moving.bring_everything_home()
        engine.empty_cache()
        Session._is_open = False
        _keep_dynamo_out()

    def _end_evaluation(self) -> None:
        # In the middle of a training step, an end would store all that autograd holds.
        if not self._has_open_graph:
            self._end_step(sync_causes.EVALUATION)

    def _end_step(self, cause: sync_causes.Cause) -> None:
        self._has_unended_backward = False
        self._evaluated_layers.clear()
        step.end_step(engine.default_device(), cause=cause)


def show_real_devices() -> None:
    appearance.disable()
    serialization.save_as_host(False)


@functools.cache
def _prepare_process() -> None:
    mixing.enable()
    host_work.install()
    collectives.install()
    extension_ops.install()
    stand_ins.install()
    appearance.enable()
    serialization.save_as_host(True)
    when_imported("torch._dynamo", _keep_dynamo_out)


def _keep_dynamo_out() -> None:
    """Has compiled functions run as plain Python while models are on the device.

    The device sees whole steps already, and Dynamo cannot trace ops that mix it with the host.
    """
    if "torch._dynamo" in sys.modules:
        torch.compiler.set_stance("force_eager" if Session._is_open else "default")
