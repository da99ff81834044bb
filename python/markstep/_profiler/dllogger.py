"""Writes the JSON-lines format of NVIDIA's DLLogger."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TextIO, TypeAlias

Destination: TypeAlias = str | os.PathLike[str] | TextIO


class JsonLog:
    """Appends records to a file or a stream."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._start = datetime.now()
        self._write("")  # A bad path should fail now, and not after the run.

    def record(self, step: Sequence[int], data: Mapping[str, float]) -> None:
        now = datetime.now()
        fields = {
            "timestamp": str(now.timestamp()),
            "datetime": str(now),
            "elapsedtime": str((now - self._start).total_seconds()),
            "type": "LOG",
            "step": list(step),
            "data": data,
        }
        self._write(f"DLLL {json.dumps(fields)}\n")

    def _write(self, text: str) -> None:
        if isinstance(self._destination, str | os.PathLike):
            with open(self._destination, "a", encoding="utf-8") as file:
                file.write(text)
        else:
            self._destination.write(text)
            self._destination.flush()
