"""Gives each replica on a host its own share of the cores."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import torch

from markstep._support import environment

# The logical CPUs of one physical core.
Core: TypeAlias = tuple[int, ...]
_Item = TypeVar("_Item")


def take_share(ordinal: int, count: int) -> None:
    """Pins this process to its share, and sets its thread count."""
    share = divide(numa_nodes(os.sched_getaffinity(0)), count)[ordinal]
    threads = _chosen_threads() or max(1, min(len(share), quota() // count))
    cpus = set(itertools.chain(*share))
    if threads <= len(cpus):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
    torch.set_num_threads(threads)


def divide(nodes: Sequence[Sequence[Core]], count: int) -> list[list[Core]]:
    """Returns a share for each replica. All are empty if there are too few CPUs to go round."""
    if sum(map(len, nodes)) < count:
        nodes = [[(cpu,) for core in node for cpu in core] for node in nodes]
    if sum(map(len, nodes)) < count:
        return [[] for _ in range(count)]
    if count < len(nodes):
        return [list(itertools.chain(*some)) for some in _split(nodes, count)]
    # Each replica goes to the node where it gets the most, and never spans two.
    replica_counts = [0] * len(nodes)
    for _ in range(count):
        replica_counts[
            max(range(len(nodes)), key=lambda n: len(nodes[n]) / (replica_counts[n] + 1))
        ] += 1
    return [
        list(part)
        for node, n in zip(nodes, replica_counts, strict=True)
        for part in _split(node, n)
    ]


def numa_nodes(
    cpus: Iterable[int], root: Path = Path("/sys/devices/system/cpu")
) -> list[list[Core]]:
    """Groups the CPUs by NUMA node and by core."""
    nodes: dict[str, dict[str, list[int]]] = {}
    for cpu in sorted(cpus):
        folder = root / f"cpu{cpu}"
        node = next((each.name for each in folder.glob("node[0-9]*")), "")
        core = _read(folder / "topology/thread_siblings_list") or str(cpu)
        nodes.setdefault(node, {}).setdefault(core, []).append(cpu)
    return [[tuple(core) for core in node.values()] for node in nodes.values()]


def quota(root: Path = Path("/")) -> int:
    """Returns the CPUs' worth of time that the container allows, rounded up."""
    limits = [1e9]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents)):
            words = _read(folder / "cpu.max").split() or [
                _read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
            ]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                limits.append(int(words[0]) / int(words[1]))
    return math.ceil(min(limits))


def _chosen_threads() -> int:
    """Returns the thread count that the user gave each process, or 0."""
    first = environment.OMP_NUM_THREADS.get().partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def _split(items: Sequence[_Item], count: int) -> list[Sequence[_Item]]:
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
