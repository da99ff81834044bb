"""Barriers that carry Python values between replicas."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from markstep._distributed.replicas import exchange, exchange_bytes, ordinal, world_size
from markstep._runtime import step
from markstep._runtime.transfer import to_host


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Ends the step, waits for every replica, and returns their payloads by ordinal."""
    if not isinstance(payload, bytes):
        raise TypeError(f"payload must be bytes, but got {type(payload).__name__}")
    if replicas and sorted(replicas) != list(range(world_size())):
        raise ValueError(f"a rendezvous is of all replicas, but got only {list(replicas)}")
    step.sync()
    return exchange_bytes(f"rendezvous({tag!r})", payload)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    """Returns `reduce_fn` of the list of every replica's `data`, with tensors on the CPU.

    Another replica's data may hold plain Python values, tensors, NumPy arrays, objects of the
    classes in the caller's own, and what `torch.serialization.add_safe_globals` has allowed.
    """
    on_host = to_host(data)
    step.sync()
    return reduce_fn(exchange(f"rendezvous({tag!r})", on_host))


def do_on_ordinals(
    target: Callable[..., Any], data: Iterable[Any] = (), ordinals: Collection[int] = (0,)
) -> Any:
    """Returns `target(*data)` on the given ordinals and None elsewhere, after a barrier.

    `target` gets the tensors in `data` on the CPU.
    """
    result = target(*to_host(list(data))) if ordinal() in ordinals else None
    rendezvous("do_on_ordinals")
    return result
