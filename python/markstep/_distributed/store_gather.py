"""Short notes between the replicas' Python threads. They go through the store, past the devices."""

import collections
import contextlib
import weakref
import zlib
from collections.abc import Sequence

from markstep._distributed import replicas
from markstep._distributed.connection import Membership
from markstep._support.polling import backoff

# A replica may be a round ahead of a reader. Keys are reused, so that the store does not fill up.
_SLOTS = 4
_counts: weakref.WeakKeyDictionary[Membership, collections.Counter[str]] = (
    weakref.WeakKeyDictionary()
)


class Round:
    """The members' notes for one collective. Every member makes one, even if it posts nothing."""

    def __init__(self, topic: str, members: Sequence[int], reuses_keys: bool) -> None:
        replica = replicas.current()
        assert replica is not None
        self._membership, self._members = replica.membership, members
        series = f"{topic}{zlib.crc32(repr(members).encode()):x}"
        counts = _counts.setdefault(replica.membership, collections.Counter())
        counts[series] += 1
        self._number = counts[series]
        self._prefix = f"{series}/{self._number % _SLOTS if reuses_keys else self._number}/"

    def post(self, note: str) -> None:
        store = self._membership.store()
        with contextlib.suppress(RuntimeError):  # The collective will say who has gone.
            store.set(f"{self._prefix}{self._membership.rank}", f"{self._number} {note}")

    def read(self, seconds: float) -> list[str] | None:
        """Returns all the notes, in no fixed order, or None if they cannot be had in that time."""
        store, notes = self._membership.store(), []
        awaited = [f"{self._prefix}{rank}" for rank in self._members]
        with contextlib.suppress(RuntimeError):
            for _ in backoff(seconds):
                if not store.check(awaited):
                    continue
                found, awaited = zip(awaited, store.multi_get(awaited), strict=True), []
                for key, value in found:
                    number, _space, note = value.decode().partition(" ")
                    if int(number) > self._number:
                        return None
                    if int(number) == self._number:
                        notes.append(note)
                    else:
                        awaited.append(key)
                if not awaited:
                    return notes
        return None
