"""An all-gather of short strings through the job's store.

A collective on the device gives its result only once the step has run. This one lets the replicas'
Python threads agree on something while they are still recording the step.
"""

import collections
import contextlib
import weakref
import zlib
from collections.abc import Sequence

from markstep._distributed import replicas
from markstep._distributed.connection import Connection
from markstep._support.polling import backoff

# A replica may be a round ahead of a reader. Keys are reused, so that the store does not fill up.
_SLOTS = 4
_counts: weakref.WeakKeyDictionary[Connection, collections.Counter[str]] = (
    weakref.WeakKeyDictionary()
)


class StoreGather:
    """One all-gather. Every member must make the object, even if it posts nothing."""

    def __init__(self, topic: str, members: Sequence[int], reuses_keys: bool) -> None:
        replica = replicas.current()
        assert replica is not None
        self._connection, self._members = replica.connection, members
        series = f"{topic}{zlib.crc32(repr(members).encode()):x}"
        counts = _counts.setdefault(replica.connection, collections.Counter())
        counts[series] += 1
        self._number = counts[series]
        self._prefix = f"{series}/{self._number % _SLOTS if reuses_keys else self._number}/"

    def post(self, text: str) -> None:
        store = self._connection.store()
        with contextlib.suppress(RuntimeError):  # The collective will say who has gone.
            store.set(f"{self._prefix}{self._connection.rank}", f"{self._number} {text}")

    def read(self, seconds: float) -> list[str] | None:
        """Returns every member's text, in no fixed order, or None if they do not arrive in time."""
        store, texts = self._connection.store(), []
        awaited = [f"{self._prefix}{rank}" for rank in self._members]
        with contextlib.suppress(RuntimeError):
            for _ in backoff(seconds):
                if not store.check(awaited):
                    continue
                found, awaited = zip(awaited, store.multi_get(awaited), strict=True), []
                for key, value in found:
                    number, _space, text = value.decode().partition(" ")
                    if int(number) > self._number:
                        return None
                    if int(number) == self._number:
                        texts.append(text)
                    else:
                        awaited.append(key)
                if not awaited:
                    return texts
        return None
