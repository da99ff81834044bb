"""`markstep train --benchmark`: times training and validation steps."""

import sys
from collections.abc import Iterable
from functools import partial
from typing import Literal, TypeAlias

import torch

from markstep._profiler.throughput import Throughput
from markstep._runtime import metrics
from markstep._train import evaluation, schedule
from markstep._train.batches import Batch
from markstep._train.job import Job
from markstep._train.learner import Learner

_Mode: TypeAlias = Literal["train", "validation"]


def run(job: Job) -> None:
    job.describe_data()
    settings = job.settings
    steps = settings.benchmark_warmup_steps + settings.benchmark_steps
    passes: dict[_Mode, Iterable[Batch]] = {
        "train": job.batches.for_training(range(steps)),
        "validation": job.batches.for_timing_test(steps * settings.model_count),
    }
    for mode, batches in passes.items():
        figures = job.on_each_replica(partial(_time_steps, job, mode), batches)
        if not job.is_master:
            continue
        ranks = (f"p{p} {1e3 * figures[f'{mode}_latency_{p}']:.2f} ms" for p in (50, 90, 99))
        rate = figures[f"{mode}_throughput"]
        print(f"{mode}: {rate:.1f} samples/s; a step takes {', '.join(ranks)}", file=sys.stderr)
    if settings.metrics_debug and job.is_master:
        print(metrics.metrics_report(), file=sys.stderr)


def _time_steps(
    job: Job, mode: _Mode, learner: Learner, batches: Iterable[Batch]
) -> dict[str, float]:
    settings, model = job.settings, learner.model
    meter = Throughput(
        warmup_steps=settings.benchmark_warmup_steps,
        steps=settings.benchmark_steps,
        mode=mode,
        log=settings.logdir / "benchmark.json" if settings.logdir else sys.stdout,
    )
    model.train(mode == "train")
    for step, (images, labels) in enumerate(batches):
        if mode == "train":
            rate = schedule.learning_rate(settings, job.batches.steps_per_epoch, step)
            result = learner.train_step(images, labels, step, rate)
        else:
            with torch.no_grad():
                result = evaluation.score_sums(learner.predict(model, images), labels)
        meter.step(len(labels))
        del result  # Only now: work whose result is dropped is never done.
    return meter.finish()
