"""Reads which files the process has mapped into its memory."""

from pathlib import Path
from typing import NamedTuple


class Mapping(NamedTuple):
    addresses: range
    is_private: bool
    path: str


def mapped_files() -> list[Mapping]:
    try:
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    mappings = []
    for line in lines:
        bounds, permissions, _offset, _device, _inode, *path = line.split(maxsplit=5)
        if path and path[0].startswith("/"):
            addresses = range(*(int(each, 16) for each in bounds.split("-")))
            mappings.append(Mapping(addresses, permissions.endswith("p"), path[0]))
    return mappings


def shared_libraries() -> list[str]:
    return sorted({each.path for each in mapped_files() if each.path.endswith(".so")})
