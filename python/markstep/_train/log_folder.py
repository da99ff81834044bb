"""Gives each run a folder of its own for its curves, so that none replaces another's.

The first run takes the log folder itself, and later ones `run-2`, `run-3` and so on inside it,
which TensorBoard shows side by side. A resumed run knows its folder by the points in it.
"""

import itertools
import os
from pathlib import Path

import numpy as np

from markstep._support import log_files
from markstep._train import event_files
from markstep._train.history import History


def find_own(logdir: Path, history: History, step: int) -> Path | None:
    """Returns the newest folder in which a run with this history, resumed at `step`, can go on."""
    if not history:
        return None
    numbered = (logdir / f"run-{number}" for number in itertools.count(2))
    for folder in reversed([logdir, *itertools.takewhile(Path.exists, numbered)]):
        if folder.is_dir() and _is_continued_by(event_files.read(folder), history, step):
            return folder
    return None


def make_new(logdir: Path) -> Path:
    if not any(map(log_files.is_log_file, os.listdir(logdir))):
        return logdir
    number = 2
    while True:
        try:
            (folder := logdir / f"run-{number}").mkdir()
            return folder
        except FileExistsError:
            number += 1


def _is_continued_by(logged: History, history: History, step: int) -> bool:
    """Whether a run with `history`, resumed at `step`, continues the logged curves.

    Going on hides the points after `step`, so they must not be those of a finished epoch.
    """
    if any(at > step for at, _ in logged.get("test/loss", ())):
        return False
    earlier = {point for point in _points(logged) if point[1] <= step}
    return bool(earlier) and earlier <= _points(history)


def _points(history: History) -> set[tuple[str, int, str]]:
    """Values are compared as text, in which NaN equals itself."""
    with np.errstate(over="ignore"):
        return {
            (name, step, str(np.float32(value)))
            for name, points in history.items()
            for step, value in points
        }
