"""The epochs of a run: training, testing, reporting and saving."""

import math
import sys
import time
from collections.abc import Iterable
from functools import partial

import torch
from torch import nn
from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

from markstep._data.round_robin import WAIT_COUNTER
from markstep._distributed import replicas
from markstep._runtime import metrics
from markstep._runtime.closures.step_closures import add_step_closure
from markstep._runtime.step import wait_device_ops
from markstep._support.errors import CommandError
from markstep._train import checkpoint, schedule
from markstep._train.batches import Batch
from markstep._train.curves import Curves
from markstep._train.evaluation import Scores, evaluate
from markstep._train.history import History
from markstep._train.job import Job
from markstep._train.learner import Learner


def run(job: Job) -> None:
    """Trains to the last epoch, with progress on standard error and results on standard output."""
    step, history = _starting_point(job)
    job.describe_data()
    logdir = job.settings.logdir if job.is_master else None
    _Trainer(job, Curves(logdir, history, step), step).run()


def _starting_point(job: Job) -> tuple[int, History]:
    path = job.settings.checkpoint
    if path is None or not job.settings.resume:
        return 0, {}
    restored = checkpoint.restore(path, job)
    if job.is_master and restored:
        print(f"resuming from {path} after step {restored[0]}", file=sys.stderr)
    elif job.is_master:
        print(f"{path} does not exist yet: starting from the beginning", file=sys.stderr)
    return restored or (0, {})


class _Trainer:
    def __init__(self, job: Job, curves: Curves, step: int) -> None:
        self._job = job
        self._settings = job.settings
        self._curves = curves
        self._first_step = self._step = step
        self._steps_per_epoch = job.batches.steps_per_epoch
        self._images_per_step = job.batches.batch_size * job.settings.model_count
        self._learning_rate = partial(schedule.learning_rate, job.settings, self._steps_per_epoch)
        self._training_seconds = 0.0
        last_step = job.settings.epochs * self._steps_per_epoch
        redraw_seconds = 0.1 if sys.stderr.isatty() else 2.0  # A log file keeps every redraw.
        self._progress = tqdm(
            total=max(step, last_step),
            initial=step,
            unit="step",
            mininterval=redraw_seconds,
            disable=not job.is_master,
        )

    def run(self) -> None:
        scores = None
        with self._progress:
            for epoch in range(self._step // self._steps_per_epoch, self._settings.epochs):
                scores = self._run_epoch(epoch + 1)
        if scores is None:  # The checkpoint is of a finished run.
            scores = evaluate(self._job, self._job.learners[0].model)
        else:
            self._print_speed()
        self._print(f"test accuracy: {scores.top1:.2f}%")

    def _run_epoch(self, number: int) -> Scores:
        title = f"epoch {number}/{self._settings.epochs}"
        self._progress.set_description(title, refresh=False)
        seconds_before, waited_before = self._training_seconds, self._seconds_waited_for_data()
        self._train_until(number * self._steps_per_epoch)
        seconds = self._training_seconds - seconds_before
        line = f"{title}: {seconds:.2f} s"
        if self._settings.replicas:
            waited = self._seconds_waited_for_data() - waited_before
            line += f", {waited / seconds:.1%} waiting for data"

        master = self._job.learners[0]
        scores = self._test(master.model, "test/")
        line += f"; test {scores}"
        if master.average:
            line += f"; EMA {self._test(master.average.model, 'test/ema_')}"
        self._save()
        self._curves.draw()
        self._print(line)
        if self._settings.metrics_debug:
            self._print(metrics.metrics_report())
        return scores

    def _train_until(self, end: int) -> None:
        interval = self._settings.checkpoint_steps or end
        while self._step < end:
            steps = range(self._step, min(end, (self._step // interval + 1) * interval))
            start = time.perf_counter()
            batches = self._job.batches.for_training(steps)
            self._job.on_each_replica(partial(self._train, steps), batches)
            wait_device_ops()
            self._training_seconds += time.perf_counter() - start
            self._step = steps.stop
            self._require_finite_weights()
            if self._step < end:
                self._save()

    def _train(self, steps: range, learner: Learner, batches: Iterable[Batch]) -> None:
        """One replica's loop."""
        is_master = replicas.ordinal() == 0
        learner.model.train()
        for step, (images, labels) in enumerate(batches, steps.start):
            loss = learner.train_step(images, labels, step, self._learning_rate(step))
            if is_master:
                self._progress.update()
                done = step + 1
                # Seldom, since reading the loss waits for its step.
                if done % self._settings.log_steps == 0 or done == steps.stop:
                    add_step_closure(self._report_loss, (done, loss))

    def _require_finite_weights(self) -> None:
        """Stops the run if any replica's weights hold a NaN or an infinity.

        The loss shows a bad update only a step later, which is too late for a checkpoint.
        """
        is_finite = all(learner.is_finite() for learner in self._job.learners)
        if not all(replicas.exchange("checking the weights", is_finite)):
            raise CommandError(
                f"the weights are not finite after step {self._step}: try a smaller --lr"
            )

    def _report_loss(self, step: int, loss: torch.Tensor) -> None:
        value = loss.item()
        if not math.isfinite(value):
            raise CommandError(f"the loss is {value} at step {step}: try a smaller --lr")
        self._curves.add("train/loss", step, value)
        self._curves.add("train/learning_rate", step, self._learning_rate(step - 1))
        images = (step - self._first_step) * self._images_per_step
        rate = images / (self._progress.format_dict["elapsed"] or math.inf)
        self._progress.set_postfix_str(f"loss {value:.4f}, {rate:.0f} samples/s", refresh=False)

    def _test(self, model: nn.Module, prefix: str) -> Scores:
        scores = evaluate(self._job, model)
        for name, value in scores._asdict().items():
            self._curves.add(prefix + name, self._step, value)
        return scores

    def _save(self) -> None:
        if path := self._settings.checkpoint:
            checkpoint.save(path, self._job, self._step, self._curves.history)

    def _seconds_waited_for_data(self) -> float:
        return (metrics.counter_value(WAIT_COUNTER) or 0) / 1e6 / len(self._job.learners)

    def _print(self, text: str) -> None:
        if self._job.is_master:
            self._progress.write(text, file=sys.stdout)
            sys.stdout.flush()

    def _print_speed(self) -> None:
        steps, seconds = self._step - self._first_step, self._training_seconds
        self._print(
            f"trained {self._settings.model} on {len(self._job.dataset.train)} images "
            f"for {steps} step{'s' * (steps > 1)} in {seconds:.1f} s: "
            f"{steps * self._images_per_step / seconds:.0f} samples/s"
        )
