"""OpenXLA's `ProfilerService`, which XProf's capture client calls.

A capture goes back in the reply, and the client saves it. The server writes no file, whatever
folder a request names.
"""

import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from concurrent import futures
from typing import Any

from google.protobuf.message import DecodeError

from markstep._profiler import files, messages
from markstep._profiler.capture import BusyError, Capture
from markstep._profiler.rpc import grpc

LONGEST_SECONDS = 300
_MOST_REQUEST_BYTES = 64 << 10
_MOST_CALLS = 16
# For a capture that the server's end cuts short, to be encoded and sent.
_GRACE_SECONDS = 30


class Server:
    """Serves until it is dropped. `port` is the one that it listens on."""

    def __init__(self, host: str, port: int) -> None:
        if not isinstance(port, int) or not 0 <= port < 1 << 16:
            raise ValueError(f"a port is a whole number from 0 to 65535, not {port!r}")
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        _require_free(host, port, address)
        service = _Service()
        server = grpc.server(
            _DaemonThreads(),  # type: ignore[arg-type, unused-ignore]
            handlers=[service.handler()],
            # By default a second server would share the port, and get half of the requests.
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", _MOST_REQUEST_BYTES),
            ],
            maximum_concurrent_rpcs=_MOST_CALLS,
        )
        self.port: int = server.add_insecure_port(address)
        server.start()
        weakref.finalize(self, _shut_down, server, service, os.getpid())


def _require_free(host: str, port: int, address: str) -> None:
    """Raises an `OSError` with the cause if the address cannot be bound.

    gRPC's own error does not tell why it could not bind.
    """
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        message = f"the profiler's server cannot listen on {address}: {error.strerror}"
        raise OSError(error.errno, message) from None


def _shut_down(server: Any, service: "_Service", process_id: int) -> None:
    if os.getpid() == process_id:  # A forked child has none of the server's threads.
        service.close()
        server.stop(_GRACE_SECONDS if service.is_capturing else 0).wait(_GRACE_SECONDS)


class _DaemonThreads(futures.Executor):
    """Python waits for a thread pool's work before it exits, and a capture may take minutes."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="markstep-profiler", daemon=True).start()
        return future


class _Service:
    def __init__(self) -> None:
        self._is_closed = False
        # The session of each `Profile` call in progress, by the event that ends it early.
        self._sessions: dict[threading.Event, str] = {}

    @property
    def is_capturing(self) -> bool:
        return bool(self._sessions)

    def handler(self) -> Any:
        methods = {"Profile": self._profile, "Terminate": self._terminate}
        return grpc.method_handlers_generic_handler(
            messages.SERVICE,
            {name: grpc.unary_unary_rpc_method_handler(call) for name, call in methods.items()},
        )

    def close(self) -> None:
        self._is_closed = True
        for ended in list(self._sessions):
            ended.set()

    def _profile(self, encoded: bytes, context: Any) -> bytes:
        request = _decode(messages.ProfileRequest, encoded, context)
        ended = threading.Event()
        self._sessions[ended] = request.session_id
        try:
            # The callback runs if the client gives up.
            if not context.add_callback(ended.set) or self._is_closed:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping")
            capture = _capture(request, ended, context)
            return _reply(capture, request.emit_xspace) if context.is_active() else b""
        finally:
            del self._sessions[ended]

    def _terminate(self, encoded: bytes, context: Any) -> bytes:
        wanted = _decode(messages.TerminateRequest, encoded, context).session_id
        for ended, session in list(self._sessions.items()):
            if session == wanted:
                ended.set()
        return b""


def _decode(message_class: Any, encoded: bytes, context: Any) -> Any:
    try:
        return message_class.FromString(encoded)
    except (DecodeError, UnicodeDecodeError):
        name = message_class.DESCRIPTOR.name
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"the request is not a {name}")


def _capture(request: Any, ended: threading.Event, context: Any) -> Capture:
    options = request.opts
    delay = options.start_timestamp_ns / 1e9 - time.time()
    if delay > LONGEST_SECONDS:
        message = f"a capture must start within {LONGEST_SECONDS} s, not in {delay:.0f} s"
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
    ended.wait(max(0, delay))
    # Options of version 0 have no levels.
    levels = (options.host_tracer_level, options.device_tracer_level) if options.version else ()
    try:
        capture = Capture(*levels)
    except BusyError as error:
        context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
    try:
        # A length of 0 means until `Terminate`.
        seconds = (options.duration_ms or request.duration_ms) / 1e3 or float("inf")
        if not ended.wait(min(seconds, LONGEST_SECONDS)) and seconds > LONGEST_SECONDS:
            capture.warnings.append(f"The capture was ended at its limit of {LONGEST_SECONDS} s.")
    finally:
        capture.stop()
    return capture


def _reply(capture: Capture, wants_xspace: bool) -> bytes:
    response = messages.ProfileResponse(empty_trace=not capture.events)
    if capture.events:
        contents = files.encode(capture)
        if wants_xspace:
            response.xspace = contents.pop(files.XPLANE)
        for ending, content in contents.items():
            response.tool_data.add(name=ending, data=content)
    return bytes(response.SerializeToString())
