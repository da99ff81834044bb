"""What a node of Dynamo's graph computes, reads and writes, by its name and its example value.

Such a graph calls PyTorch's Python functions, which have no schemas of their own.
"""

import inspect
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

_IN_PLACE_OPERATORS = {"setitem"} | {
    name
    for name in operator.__all__
    if name.startswith("i") and hasattr(operator, f"__{name[1:]}__")
}


def all_nodes(graph: fx.GraphModule) -> Iterator[fx.Node]:
    """Yields the nodes of the graph and of its subgraphs."""
    for module in graph.modules():
        if isinstance(module, fx.GraphModule):
            yield from module.graph.nodes


def is_call(node: fx.Node) -> bool:
    return node.op.startswith("call_")


def name_of(node: fx.Node) -> str:
    """The name of the function or method that the node calls, or of the attribute that it reads."""
    if not is_call(node):
        return ""
    if node.target is getattr:
        return str(node.args[1])
    target = node.target
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    return name[2:-2] if name.startswith("__") else name.partition(".")[0]


def value_of(node: fx.Node) -> Any:
    """The node's value on fake tensors, as it is at the end of the graph."""
    if node.op == "get_attr" and "example_value" not in node.meta:
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("example_value")


def tensors_of(nodes: Any) -> list[Tensor]:
    """The tensors among the values of a node, or of any nest of nodes."""
    values = [value_of(each) for each in tree_leaves(nodes) if isinstance(each, fx.Node)]
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def storages_of(nodes: Any) -> set[int]:
    return {tensor.untyped_storage()._cdata for tensor in tensors_of(nodes)}


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """The keyword arguments, and for a function that is written in Python the others too."""
    names = inspect.signature(node.target).parameters if inspect.isfunction(node.target) else ()
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def written_storages(node: fx.Node) -> set[int]:
    """The storages that the call says it writes. Batch norm does not say so of its statistics."""
    name, named = name_of(node), named_arguments(node)
    if name.endswith("_") and name not in operator.__all__:
        return storages_of([*node.args, *node.kwargs.values()][:1])
    if name in _IN_PLACE_OPERATORS or named.get("inplace"):
        return storages_of(node.args[:1])
    return storages_of(named.get("out"))


def is_view(node: fx.Node) -> bool:
    """Whether the call only gives its first argument's memory another form."""
    source, viewed = node.args[:1], storages_of(node)
    if not viewed or not viewed <= storages_of(source):
        return False
    if node.target is operator.getitem:
        whole: Any = source[0]
        return isinstance(value_of(whole), Tensor) or is_view(whole)
    # A detached tensor that has gained a history is more than its source seen anew.
    if name_of(node) in ("detach", "data", "_get_data_attr"):
        return not value_of(node).requires_grad
    return node.target is getattr or any(each.is_view for each in _aten_overloads(node))


def changes_geometry(node: fx.Node) -> bool:
    """Whether the call changes the sizes or strides of its first argument, as `t_` does."""
    return any(torch.Tag.inplace_view in each.tags for each in _aten_overloads(node))


def _aten_overloads(node: fx.Node) -> list[Any]:
    packet = getattr(torch.ops.aten, name_of(node), None) if is_call(node) else None
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    return [getattr(packet, overload) for overload in packet.overloads()]  # type: ignore[no-untyped-call, unused-ignore]
