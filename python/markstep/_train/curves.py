"""Keeps a run's figures, and with a log folder shows them in TensorBoard and in a picture."""

import sys
from importlib import import_module
from pathlib import Path

from markstep._support import log_files
from markstep._support.atomic_file import atomic_write
from markstep._support.errors import CommandError
from markstep._train import log_folder
from markstep._train.event_files import EventWriter
from markstep._train.history import History

_PANELS = {
    "loss": ("train/loss", "test/loss", "test/ema_loss"),
    "test accuracy (%)": ("test/top1", "test/top5", "test/ema_top1", "test/ema_top5"),
    "learning rate": ("train/learning_rate",),
}


class Curves:
    def __init__(self, logdir: Path | None, history: History, first_step: int) -> None:
        self.history = history
        self._folder: Path | None = None
        self._writer: EventWriter | None = None
        if logdir is None:
            return
        own = log_folder.find_own(logdir, history, first_step)
        self._folder = own or log_folder.make_new(logdir)
        self._writer = EventWriter(self._folder, first_step)
        if self._folder != logdir:
            print(f"logging to {self._folder}, as {logdir} holds another run", file=sys.stderr)
        if own is None:
            for name, points in history.items():
                for step, value in points:
                    self._writer.add(name, step, value)

    def add(self, name: str, step: int, value: float) -> None:
        self.history.setdefault(name, []).append((step, value))
        if self._writer:
            self._writer.add(name, step, value)

    def draw(self) -> None:
        if self._folder is None:
            return
        # A bare figure needs no display, unlike pyplot.
        figure = import_module("matplotlib.figure").Figure((12, 3.6), layout="constrained")
        for axes, (title, names) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
            axes.set(title=title, xlabel="step")
            axes.grid(alpha=0.3)
            for name in filter(self.history.get, names):
                axes.plot(*zip(*self.history[name], strict=True), marker=".", label=name)
            if len(axes.lines) > 1:
                axes.legend()
        path = self._folder / log_files.PICTURE
        try:
            with atomic_write(path) as file:
                figure.savefig(file, format="png")
        except OSError as error:
            raise CommandError(f"{path}: cannot be written: {error.strerror}") from error
