"""Decides where each of the script's models runs.

The engine loads only when a model moves, so the modules that need it are imported late.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

import _markstep_frameworks
from markstep._run import obstacles, summary, work
from markstep._run.estimate import estimate
from markstep._run.model import Model
from markstep._run.sides import is_on_device
from markstep._run.work import Work
from markstep._run.wrapping import transparent

if TYPE_CHECKING:
    from markstep._run.session import Session


class _Call(NamedTuple):
    model: Model
    module: nn.Module
    inputs: list[Tensor]
    size: int
    is_training: bool
    # Whether an earlier call's graph still waits for its backward pass.
    had_graph: bool


class Placement:
    def __init__(self) -> None:
        # The threads whose calls only pass through, and whether each is in a model or its backward
        # pass, as opposed to a loader. Nothing moves while another thread is in one.
        self.busy_threads: dict[int, bool] = {}
        # The call that each thread is counting.
        self.meters: dict[int, Work] = {}
        self.has_stepped_aside = False
        self.summary = summary.Summary()
        self._models: dict[int, Model] = {}
        self._session: Session | None = None
        self._backward_passes = 0

    @transparent
    def call(
        self, run: Callable[..., Any], thread: int, module: nn.Module, args: Any, kwargs: Any
    ) -> Any:
        """Runs the script's own call of a module."""
        model = self._models.get(id(module)) or self._register(module)
        if model is None:
            return run(module, *args, **kwargs)
        inputs = work.tensors_in((*args, *kwargs.values()) if kwargs else args)
        size, is_training = work.size_of(inputs), torch.is_grad_enabled()
        had_graph = model.last_graph == self._backward_passes
        if is_training:
            model.last_graph = self._backward_passes
        if (self._session is None and size < model.least_size) or _is_being_traced():
            return run(module, *args, **kwargs)

        call = _Call(model, module, inputs, size, is_training, had_graph)
        if self._prepare(call):
            self.meters[thread] = Work.begin(module, size)
            random_state = torch.default_generator.get_state()
        try:
            if model.work and model.work.copied:
                from markstep._run.stand_ins import lent_to_device

                with lent_to_device(module):
                    output = run(module, *args, **kwargs)
            else:
                output = run(module, *args, **kwargs)
        finally:
            counted = self.meters.pop(thread, None)
        if counted is not None:
            has_drawn = not random_state.equal(torch.default_generator.get_state())
            self._note_work(call, counted, output, has_drawn)
        if model.is_on_device and model.work and (session := self._session):
            model.note_size(size)
            session.after_call(module, output, is_training)
            session.ledger.add_call(model.work, size, is_training, updates=not had_graph)
        return output

    def after_backward(self) -> None:
        self._backward_passes += 1
        if self._session is not None:
            self._session.after_backward()
            self.summary.count_backward_pass()

    def note_optimizer(self, optimizer: Optimizer) -> None:
        work.optimizers.add(optimizer)
        for model in list(self._models.values()):
            model.reconsider()

    def after_update(self, optimizer: Optimizer) -> None:
        if optimizer not in work.optimizers:  # It was loaded, or is older than our hooks.
            self.note_optimizer(optimizer)
        if (session := self._session) is None or _is_being_traced():
            return
        session.after_update()
        if not any(self.busy_threads.values()) and (stragglers := session.stragglers_of(optimizer)):
            from markstep._run.moving import Upload

            barred = (each.module() for each in list(self._models.values()) if not each.may_follow)
            pinned = {id(x) for module in barred if module is not None for x in module.parameters()}
            session.upload(Upload([x for x in stragglers if id(x) not in pinned], False))

    def after_fork(self, thread: int) -> None:
        for other in self.busy_threads.keys() - {thread}:
            del self.busy_threads[other]
        self._models.clear()
        self.summary.after_fork()
        if self._session is not None:
            self._session.after_fork()

    def clear_device(self) -> None:
        """Brings all tensors to the host. Models move again at their next call."""
        if self._session is not None:
            self._session.close()
            self._session = None
            for model in self._models_on_device():
                model.leave_device()

    def step_aside(self, reason: str | None) -> None:
        """Leaves the rest of the script alone. With no reason, it uses the device by itself."""
        self.has_stepped_aside = True
        self.summary.note_stepping_aside(reason)
        if self._session is not None:
            from markstep._run.session import show_real_devices

            self.clear_device()
            show_real_devices()

    def _register(self, module: nn.Module) -> Model | None:
        if not (module._parameters or module._modules or module._buffers):
            return None
        key, models = id(module), self._models
        model = models[key] = Model(module, lambda _: models.pop(key, None))
        if torch.utils.data.get_worker_info() is not None:
            self._keep_on_host(model, module)
        return model

    def _prepare(self, call: _Call) -> bool:
        """Ends the last step and places the model. Returns whether to count this call's work."""
        model, is_alone = call.model, sum(self.busy_threads.values()) == 1
        if self._session is not None:
            self._session.before_call()
            if is_alone and self._session.should_retreat():
                self._retreat(self._session)
        belongs = model.is_on_device or (
            model.may_follow and any(map(_is_plain_on_device, call.inputs))
        )
        if not belongs and call.size < model.least_size:
            return False
        if not belongs and model.work and not _pays(call):
            return False
        # A graph that waits for its backward pass holds the parameters, so none could move.
        is_held = call.had_graph and self._backward_passes > 0
        if not model.looks.is_due(not is_held) and model.work:
            return False
        if reason := obstacles.of_process():
            self.step_aside(reason)
            return False
        if model.work is None and call.is_training:
            model.work = estimate(call.module, call.inputs)
        model.was_wanted = (
            belongs
            or _pays(call)
            or any(
                map(_is_plain_on_device, call.module.parameters())
            )  # It is a copy of one that moved.
        )
        if model.was_wanted and is_alone:
            self._move(call)
        return not self.has_stepped_aside

    def _move(self, call: _Call) -> None:
        model, module = call.model, call.module
        if reason := obstacles.of_model(module, call.inputs):
            self._keep_on_host(model, module)
            self._set_outcome(model, summary.stayed(reason))
            return
        state = [*module.parameters(), *module.buffers()]
        # `functional_call` gives a module other tensors for one call.
        is_functional = not all(isinstance(each, nn.Parameter) for each in module.parameters())
        if not state or is_functional or any(map(nn.parameter.is_lazy, state)):
            return
        if not self._may_move():
            return
        from markstep._run.moving import Upload
        from markstep._run.session import Session

        upload = Upload(state, call.had_graph)
        held = [x for x in state if x.requires_grad and x.is_cpu and id(x) not in upload.moves]
        # A few parameters on the host cost little, and each op takes them along.
        is_held = 2 * work.size_of(held) > work.size_of(state)
        if model.work:
            model.work.copied = work.size_of(held) if is_held else 0
        if is_held and not model.is_on_device and not _pays(call):
            if model.work:
                model.work.copied = 0
            self._set_outcome(model, summary.stayed("something else shares its parameters"))
            return
        self._session = self._session or Session()
        self._session.upload(upload)
        model.is_on_device = True
        self._set_outcome(model, summary.ON_DEVICE)

    def _may_move(self) -> bool:
        """Steps aside for good if nothing in this process may move."""
        try:
            from markstep._run.session import Session
        except ImportError as error:
            self.step_aside(f"its engine did not load: {error}")
            return False
        if Session.is_device_the_scripts() or _markstep_frameworks.main_has_imported("torch_xla"):
            self.step_aside(None)
        elif reason := obstacles.of_extensions():
            self.step_aside(reason)
        return not self.has_stepped_aside

    def _keep_on_host(self, model: Model, module: nn.Module) -> None:
        model.bar()
        if self._session is not None:
            from markstep._run.moving import bring_home

            bring_home([*module.parameters(), *module.buffers()])

    def _note_work(self, call: _Call, counted: Work, output: object, has_drawn: bool) -> None:
        model = call.model
        counted.add_layer(call.module, work.size_in(output))
        # It has trained with the host's random numbers because its estimate was too low. A resumed
        # run would do the same, so the model must not go on with the device's.
        is_committed = has_drawn and call.is_training and not model.was_wanted
        model.note_work(counted, is_committed)
        if model.outcome is None:
            self._set_outcome(model, summary.stayed("the device would save too little"))

    def _retreat(self, session: "Session") -> None:
        losers = self._models_on_device()
        self.clear_device()
        for model in losers:
            model.bar_after_loss(session.ledger.has_paid)
            self._set_outcome(model, summary.went_back(session.ledger.largest_cost()))

    def _models_on_device(self) -> list[Model]:
        return [each for each in list(self._models.values()) if each.is_on_device]

    def _set_outcome(self, model: Model, outcome: str) -> None:
        if outcome != model.outcome and model.has_parameters:
            self.summary.note_model(model.name, model.outcome, outcome)
            model.outcome = outcome


def _is_plain_on_device(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and is_on_device(tensor)


def _pays(call: _Call) -> bool:
    return call.model.work is not None and call.model.work.pays(call.size, call.is_training)


def _is_being_traced() -> bool:
    """Whether a tracer or a transform is watching, which a move or a read would upset."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._dynamo.eval_frame.get_eval_frame_callback() is not None
    )
