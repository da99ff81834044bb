"""The back end of `torch.compile(backend="openxla")`.

Importing Dynamo takes seconds, so this package loads only when PyTorch first uses the back end.
"""
