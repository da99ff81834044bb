"""The back ends of `torch.compile`: `openxla` for the device's tensors, `markstep` for the host's.

Importing Dynamo takes seconds, so this package loads only when PyTorch first uses one of them.
"""
