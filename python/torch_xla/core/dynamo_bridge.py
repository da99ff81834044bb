"""PyTorch imports this module to run `torch.compile(backend="openxla")`."""

from markstep._torch.dynamo.backend import extract_compiled_graph

__all__ = ["extract_compiled_graph"]
