"""`markstep train`: checks what needs no PyTorch, then hands over to the trainer."""

import argparse
import dataclasses
import os
import stat
from pathlib import Path

import markstep
from markstep._cli.train.flags import add_flags, to_settings
from markstep._datasets import detect, digits
from markstep._datasets.dataset import Dataset
from markstep._support import environment, optional
from markstep._support.errors import CommandError
from markstep._train.settings import Settings

__all__ = ["SUMMARY", "add_flags", "run"]

SUMMARY = "Train an image classifier and print its test accuracy."


def run(flags: argparse.Namespace) -> None:
    settings = _for_launcher(to_settings(flags))
    _check_outputs(settings)
    dataset = _read_dataset(settings)

    from markstep._train import benchmark, job, trainer  # These import PyTorch.

    def work(_: int) -> None:
        (benchmark if settings.benchmark else trainer).run(job.prepare(settings, dataset))

    try:
        markstep.launch(work, debug_single_process=True)
    except RuntimeError as error:
        if " cannot finish: " not in str(error):
            raise
        raise CommandError(str(error).partition("\n")[0]) from error


def _for_launcher(settings: Settings) -> Settings:
    """Takes the number of replicas from the launcher, if there is one.

    Under `torchrun` or another launcher, each process is one replica.
    """
    size = environment.WORLD_SIZE.get()
    if not environment.RANK.is_set() or not size.isdecimal() or int(size) < 2:
        return settings
    count = int(size)
    if settings.replicas not in (1, count):
        raise CommandError(
            f"the launcher started {count} replicas, so leave out --replicas {settings.replicas}"
        )
    return dataclasses.replace(settings, replicas=count)


def _read_dataset(settings: Settings) -> Dataset | None:
    """Returns None for fake data, whose shape follows from the model."""
    if settings.fake_data:
        return None
    if settings.data is not None:
        return detect.read_dataset(settings.data, settings.logdir)
    if settings.model != "digits":
        raise CommandError(f"--model {settings.model} needs --data DIR or --fake-data")
    return digits.read_digits()


def _check_outputs(settings: Settings) -> None:
    """Finds now what would otherwise fail after the first epoch."""
    if settings.logdir and not settings.benchmark:
        optional.require("tensorboard", "--logdir")
        optional.require("matplotlib", "--logdir")
    if path := settings.checkpoint:
        _check_checkpoint(path, settings.resume)
    for folder in filter(None, (settings.logdir, path and path.parent)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CommandError(f"{folder}: cannot make the folder: {error.strerror}") from error
        if not os.access(folder, os.W_OK):
            raise CommandError(f"{folder}: cannot write to the folder")


def _check_checkpoint(path: Path, resumes: bool) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise CommandError(f"{path}: cannot be used: {error.strerror}") from error
    if not stat.S_ISREG(mode):
        raise CommandError(f"{path}: --checkpoint must name a regular file")
    if not resumes:
        raise CommandError(f"{path}: exists already: add --resume to go on, or remove it")
