"""Captures other processes, or this one, through their profiler servers."""

import contextlib
import math
import os
import re
import time
from dataclasses import dataclass
from typing import Any

from markstep._profiler import files, messages
from markstep._profiler.rpc import grpc

# Beyond a capture's own length, for the server to encode and send it.
_REPLY_SECONDS = 60
_MOST_REPLY_BYTES = 1 << 30
_WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
_IDLE = "it recorded nothing, so it may not be training"


@dataclass(frozen=True)
class Request:
    """The arguments of `xp.trace`. Making one checks them."""

    service_addr: str
    logdir: str | os.PathLike[str]
    duration_ms: int
    num_tracing_attempts: int
    host_tracer_level: int
    device_tracer_level: int
    delay_ms: int
    timeout_s: float
    interval_s: float

    def __post_init__(self) -> None:
        for name, least in {
            "duration_ms": 1,
            "num_tracing_attempts": 1,
            "host_tracer_level": 0,
            "device_tracer_level": 0,
            "delay_ms": 0,
            "timeout_s": 0,
            "interval_s": 0,
        }.items():
            value = getattr(self, name)
            if not (least <= value < 1 << 31 or (name, value) == ("timeout_s", math.inf)):
                raise ValueError(f"{name} must be from {least} to 2**31 - 1, not {value!r}")
        for address in self.addresses:
            port = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address, re.ASCII)
            if not port or not 0 < int(port[1]) < 1 << 16:
                raise ValueError(f"service_addr must be host:port, not {address!r}")
        files.prepare(self.logdir)

    @property
    def addresses(self) -> list[str]:
        parts = self.service_addr.split(",")
        return list(dict.fromkeys(part.strip().removeprefix("grpc://") for part in parts))


def trace(request: Request) -> None:
    runs = files.prepare(request.logdir)
    deadline = time.monotonic() + request.timeout_s
    while True:
        for _ in range(int(request.num_tracing_attempts)):
            by_host, failures = _attempt(request)
            if not failures:
                return files.save(runs, by_host)
            if _IDLE not in failures.values() or time.monotonic() >= deadline:
                break
        left = deadline - time.monotonic()
        if left <= 0:
            reasons = "; ".join(f"{address}: {reason}" for address, reason in failures.items())
            raise RuntimeError(f"no capture within {request.timeout_s} s from {reasons}")
        time.sleep(min(request.interval_s, left))


def _attempt(request: Request) -> tuple[dict[str, dict[str, bytes]], dict[str, str]]:
    """Returns the files of the servers that gave some, and why the others did not."""
    by_host, failures = {}, {}
    message = _message(request)
    seconds = (request.delay_ms + request.duration_ms) / 1e3 + _REPLY_SECONDS
    with contextlib.ExitStack() as channels:
        calls = {
            address: _profile_method(channels.enter_context(_connect(address))).future(
                message, timeout=seconds
            )
            for address in request.addresses
        }
        for address, call in calls.items():
            try:
                if contents := _contents(call.result()):
                    by_host[address] = contents
                else:
                    failures[address] = _IDLE
            except grpc.RpcError:
                if call.code() not in _WORTH_RETRYING:
                    raise RuntimeError(f"cannot capture {address}: {call.details()}") from None
                failures[address] = call.details()
    return by_host, failures


def _connect(address: str) -> Any:
    options = [
        ("grpc.max_receive_message_length", _MOST_REPLY_BYTES),
        ("grpc.enable_http_proxy", 0),
        # A shared connection would remember a failure, and put off the next attempt.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    return grpc.insecure_channel(address, options)


def _profile_method(channel: Any) -> Any:
    return channel.unary_unary(
        f"/{messages.SERVICE}/Profile",
        request_serializer=messages.ProfileRequest.SerializeToString,
        response_deserializer=messages.ProfileResponse.FromString,
    )


def _message(request: Request) -> Any:
    options = {
        "version": 1,
        "duration_ms": int(request.duration_ms),
        "host_tracer_level": int(request.host_tracer_level),
        "device_tracer_level": int(request.device_tracer_level),
    }
    if request.delay_ms:  # Otherwise the two machines' clocks need not agree.
        options["start_timestamp_ns"] = time.time_ns() + int(request.delay_ms * 1e6)
    return messages.ProfileRequest(
        duration_ms=options["duration_ms"], opts=options, emit_xspace=True
    )


def _contents(response: Any) -> dict[str, bytes]:
    # A server does not get to choose file names.
    known = (files.XPLANE, files.TRACE_JSON)
    contents = {each.name: each.data for each in response.tool_data if each.name in known}
    if response.xspace:
        contents[files.XPLANE] = response.xspace
    return contents
