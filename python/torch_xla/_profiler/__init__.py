"""What is behind `torch_xla.debug.profiler`, `PT_XLA_DEBUG` and `markstep profile`.

Modules that need gRPC or protobuf are imported on first use.
"""
