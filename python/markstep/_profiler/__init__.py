"""Captures of a running program, the explanations of `PT_XLA_DEBUG`, and the throughput meter.

Modules that need gRPC or protobuf are imported on first use.
"""
