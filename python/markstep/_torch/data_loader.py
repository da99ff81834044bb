"""Times each wait for a `DataLoader`, in a script that `markstep profile` runs.

Many scripts read their `DataLoader` directly, with no device loader that would time it.
"""

from typing import Any

from torch.utils.data import dataloader

from markstep._data.round_robin import is_reading
from markstep._runtime.native import engine
from markstep._support import environment


def install() -> None:
    if not environment.PROFILE_FOLDER.get():
        return
    iterator: Any = dataloader._BaseDataLoaderIter
    untimed = iterator.__next__

    def timed(self: Any) -> Any:
        if is_reading():
            return untimed(self)
        scope = engine.Scope("DataLoader")
        try:
            return untimed(self)
        finally:
            scope.end("loader wait", "")

    iterator.__next__ = timed
