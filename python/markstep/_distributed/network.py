"""Chooses the one address on which a process of a job listens."""

import contextlib
import fcntl
import ipaddress
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from markstep._support import environment

LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915


def chosen_interface() -> str:
    """Returns the interface that the user named for traffic between hosts, if any."""
    return environment.GLOO_INTERFACE.get().partition(",")[0]


def set_master_defaults(port: int | None = None) -> None:
    """Sets `MASTER_ADDR` and `MASTER_PORT` if they are unset, as `torch.distributed` needs both."""
    environment.MASTER_ADDR.set_if_unset(environment.MASTER_ADDR.default)
    environment.MASTER_PORT.set_if_unset(port or environment.MASTER_PORT.default)


def means_this_host(name: str) -> bool:
    """Whether the name is loopback on every host. A host's own name may be so on that host only."""
    try:
        return _is_loopback(name)
    except ValueError:
        return name == "localhost"


def is_own_name(name: str) -> bool:
    """Whether the name leads to this host, as this host resolves it."""
    try:
        address = resolve(name)
        return _is_loopback(address) or source_address(address) == address
    except OSError:
        return False


def store_address(master: str, is_one_host: bool) -> str:
    """Returns the address on which rank 0 serves the store. Call it only on the master's host."""
    address = resolve(master)
    if not _is_loopback(address):
        return LOOPBACK if is_one_host else source_address(address)
    return address if is_one_host else _outward_address() or address


def address_to_call(master: str, is_one_host: bool) -> str:
    """Returns the address at which any rank reaches that store."""
    with contextlib.suppress(socket.gaierror):  # The store's client waits for the name to appear.
        if is_one_host or _is_loopback(resolve(master)):
            return store_address(master, is_one_host)
    return master


def gloo_address(sources: Sequence[str], rank: int) -> str:
    """Returns this rank's address for Gloo, given those from which the ranks reach the master."""
    outside = [each for each in sources if not _is_loopback(each)]
    if len(set(sources)) == 1 or not outside:
        return LOOPBACK
    # Debian gives a host's own name the address 127.0.1.1, which leads no other host to it.
    return source_address(outside[0]) if _is_loopback(sources[rank]) else sources[rank]


def resolve(name: str) -> str:
    if name == "localhost":
        return LOOPBACK
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def source_address(target: str) -> str:
    """This host's address on the interface that leads to `target`."""
    with socket.socket(family_of(target), socket.SOCK_DGRAM) as probe:
        probe.connect((target, 1))  # It only looks up the route, and sends nothing.
        return str(probe.getsockname()[0])


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _outward_address() -> str | None:
    """Returns the address of the user's interface, or else the default route's, or the first."""
    if chosen := chosen_interface():
        if address := _address_of(chosen):
            return address
        raise ValueError(f"GLOO_SOCKET_IFNAME names {chosen}, which has no IPv4 address")
    names = [*_default_routes(), *(name for _, name in socket.if_nameindex())]
    return next((each for each in map(_address_of, names) if each and not _is_loopback(each)), None)


def _default_routes() -> list[str]:
    try:
        rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    except OSError:
        return []
    return [interface for interface, destination, *_ in rows if int(destination, 16) == 0]


def _address_of(interface: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", interface.encode()))
        except OSError:
            return None
    return socket.inet_ntoa(answer[20:24])  # After the name, the family and the port.
