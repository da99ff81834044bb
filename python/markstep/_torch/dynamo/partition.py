"""Splits a traced graph into the host's work, which runs each time, and the device's."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

# Takes the graph's arguments. Gives the device's tensors and numbers, and a function that turns the
# device's results into the graph's.
HostPart = Callable[..., tuple[list[torch.Tensor], tuple[Any, ...], Callable[[Any], Any]]]


class Parts(NamedTuple):
    on_host: HostPart
    on_device: Callable[..., Any]
    written: list[int]  # The indices of the tensors that the device's part writes to.


def split_off_host(graph: fx.GraphModule, args: Sequence[Any]) -> Parts | None:
    """Returns the two parts, or None if the graph cannot be replayed."""
    *nodes, output = graph.graph.nodes
    results = output.args[0]
    devices = {arg.device for arg in args if torch.is_tensor(arg)} - {torch.device("cpu")}
    can_split = all(_is_pure(node) or _is_write(node) for node in nodes)
    if len(devices) != 1 or not isinstance(results, list | tuple) or not can_split:
        return None
    (device,) = devices
    given = dict(zip(graph.graph.find_nodes(op="placeholder"), args, strict=True))
    given |= {n: operator.attrgetter(n.target)(graph) for n in nodes if n.op == "get_attr"}
    values = {node: given.get(node, node.meta.get("val")) for node in nodes}

    # Writes to the host's tensors come last, when the device has taken their old values.
    writes = [node for node in nodes if _is_write(node)]
    host_writes = [node for node in writes if not _is_on(device, values[node.args[0]])]
    nodes = [node for node in nodes if node not in host_writes]
    own_count, results = len(results), [*results, *(node.args[1] for node in host_writes)]

    # The device's part is all that makes a tensor there, or uses what does.
    on_device: dict[fx.Node, None] = {}
    for node in nodes:
        sources = [node, *node.all_input_nodes]
        if node not in given and any(n in on_device or _is_on(device, values[n]) for n in sources):
            on_device[node] = None
    crossing = dict.fromkeys(n for node in on_device for n in node.all_input_nodes)
    tensors = [n for n in crossing if n not in on_device and torch.is_tensor(values[n])]
    numbers = [n for n in crossing if n not in on_device and not torch.is_tensor(values[n])]
    device_results = [each for each in results if isinstance(each, fx.Node) and each in on_device]
    is_number = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
    if (
        device.type != "xla"
        or not tensors
        or any(node.users for node in host_writes)
        or not all(isinstance(values[n], is_number) for n in numbers)
        or any(torch.is_tensor(values[n]) and not _is_on(device, values[n]) for n in device_results)
    ):
        return None

    arguments = [node for node in nodes if node.op == "placeholder"]
    host_nodes = [n for n in nodes if n not in on_device and n.op != "placeholder"]
    kept = [None if each in device_results else each for each in results]
    on_host = _function(graph, arguments, host_nodes, (tensors, tuple(numbers), kept))
    uploads = [index for index, node in enumerate(tensors) if not _is_on(device, values[node])]
    indices = [index for index, each in enumerate(results) if each in device_results]
    write_targets = [arguments.index(node.args[0]) for node in host_writes]

    def run_host(*given: Any) -> tuple[list[torch.Tensor], tuple[Any, ...], Callable[[Any], Any]]:
        operands, settings, all_results = on_host(*given)
        for index in uploads:
            operands[index] = operands[index].to(device)

        def finish(computed: Sequence[Any]) -> Any:
            for index, value in zip(indices, computed, strict=True):
                all_results[index] = value
            for target in write_targets:
                given[target].copy_(all_results.pop(own_count))
            return all_results

        return operands, settings, finish

    written = [tensors.index(node.args[0]) for node in writes if node not in host_writes]
    return Parts(
        run_host, _function(graph, [*tensors, *numbers], on_device, device_results), written
    )


def _is_write(node: fx.Node) -> bool:
    """Whether the node copies into an argument, which is how a graph's mutations are traced."""
    target = node.args[0] if node.target is torch.ops.aten.copy_.default else None
    return isinstance(target, fx.Node) and target.op == "placeholder"


def _is_pure(node: fx.Node) -> bool:
    """Whether it changes no argument and calls no Python that a replay would skip."""
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace in ("aten", "prims") and not node.target._schema.is_mutable
    module = getattr(node.target, "__module__", None)
    return node.op in ("placeholder", "get_attr") or module in ("_operator", "math")


def _is_on(device: torch.device, value: Any) -> bool:
    return any(torch.is_tensor(leaf) and leaf.device == device for leaf in tree_leaves(value))


def _function(
    root: fx.GraphModule, arguments: list[fx.Node], nodes: Iterable[fx.Node], results: Any
) -> Callable[..., Any]:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in arguments}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(results, copies.__getitem__))
    return fx.GraphModule(root, graph).forward
