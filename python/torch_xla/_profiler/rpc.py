"""Loads gRPC, set up for a process that forks."""

import os

# A loader's workers never use gRPC. Its fork handlers would log a line for each, or start its
# threads in them. It reads this once, as it starts.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

__all__ = ["grpc"]
