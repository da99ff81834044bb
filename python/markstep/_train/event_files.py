"""Writes and reads TensorBoard's event files. Needs tensorboard.

`SummaryWriter` writes on a thread of its own, where a full disk prints a traceback and leaves the
next flush waiting. These writes happen in the call, and raise there.
"""

import os
import secrets
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from markstep._support import log_files
from markstep._support.errors import CommandError
from markstep._train.history import History


class EventWriter:
    def __init__(self, folder: Path, first_step: int) -> None:
        """Hides the folder's points after `first_step`, which a killed run logged and lost."""
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"{seconds}.{nanoseconds:09}.{secrets.token_hex(4)}"
        self._path = folder / (log_files.EVENTS_PREFIX + name)
        self._events = import_module("tensorboard.compat.proto.event_pb2")
        self._records = import_module("tensorboard.summary.writer.record_writer")
        self._append(file_version="brain.Event:2")
        self._append(step=first_step + 1, session_log={"status": "START"})

    def add(self, name: str, step: int, value: float) -> None:
        self._append(step=step, summary={"value": [{"tag": name, "simple_value": value}]})

    def _append(self, **fields: Any) -> None:
        event = self._events.Event(wall_time=time.time(), **fields)
        try:
            with self._path.open("ab") as file:
                self._records.RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise CommandError(f"{self._path}: cannot be written: {error.strerror}") from error


def read(folder: Path) -> History:
    """Returns the curves that TensorBoard shows for the folder. Their values are float32."""
    module = import_module("tensorboard.backend.event_processing.event_accumulator")
    events = module.EventAccumulator(os.fspath(folder), {module.SCALARS: 0}).Reload()
    return {
        name: [(point.step, point.value) for point in events.Scalars(name)]
        for name in events.Tags()[module.SCALARS]
    }
