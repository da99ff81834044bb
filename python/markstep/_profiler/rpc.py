"""Loads gRPC, set up for a process that forks."""

from markstep._support import environment

# A loader's workers never use gRPC. Its fork handlers would log a line for each, or start its
# threads in them. It reads this once, as it starts.
environment.GRPC_FORK_SUPPORT.set_if_unset("0")

import grpc  # noqa: E402

__all__ = ["grpc"]
