"""The private names of PyTorch/XLA that client libraries and tests use."""
