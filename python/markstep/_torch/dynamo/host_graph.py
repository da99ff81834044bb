"""Rewrites a graph that Dynamo traced on the host's tensors, to run on their copies on the device.

Results that are views are made on the host instead, from the tensors that they view. They then have
eager's strides, and alias the inputs and each other as eager's do.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._device import _device_constructors

from markstep._torch.dynamo import host_context, nodes
from markstep._torch.dynamo.transfers import DEVICE, to_device

# The functions of these modules work on any device, and make their own tensors on their operands'.
_PORTABLE_MODULES = {
    "_operator",
    "builtins",
    "einops.einops",
    "torch",
    "torch._C",
    "torch._C._autograd",
    "torch._C._fft",
    "torch._C._linalg",
    "torch._C._nn",
    "torch._C._special",
    "torch._ops.aten",
    "torch._tensor",
    "torch.functional",
    "torch.nn.functional",
    "torch.nn.init",
}
_CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint")
_PORTABLE_SUBGRAPH_CALLS = ("autograd_function_apply", "wrap", *_CHECKPOINTS)
# These need an operand on the host, or depend on which tensor they get and not just on its values.
_HOST_CALLS = {
    "_pack_padded_sequence",
    "_unsafe_set_version_counter",
    "backward",
    "grad",
    "register_hook",
    "requires_grad_",
    "retain_grad",
    "set_",
    "setattr",
}


class StaysOnHostError(Exception):
    """The device cannot give this graph's results, for the reason that the message states."""


class DeviceGraph(NamedTuple):
    run: Callable[..., Sequence[Any]]  # Takes the graph's arguments, with tensors on the device.
    finish: Callable[..., Any]  # Takes the results of `run` on the host, and gives the graph's.
    written: set[int]  # The indices of the arguments that it says it writes.
    has_backward: bool


def rewrite_for_device(graph: fx.GraphModule, inputs: Sequence[Any]) -> DeviceGraph:
    _require_portable(graph, inputs)
    arguments = graph.graph.find_nodes(op="placeholder")
    every_node = list(nodes.all_nodes(graph))
    written = set().union(*map(nodes.written_storages, every_node))
    reshaped = nodes.storages_of([n.args[:1] for n in every_node if nodes.changes_geometry(n)])
    raw = nodes.storages_of([n.args[:1] for n in every_node if "as_strided" in nodes.name_of(n)])
    if (reshaped | raw) & nodes.storages_of(arguments):
        raise StaysOnHostError("it depends on how an input lies in its storage")
    finish, roots = _split_off_views(graph, reshaped)
    return DeviceGraph(
        _on_device(graph, roots).forward,
        finish.forward,
        {index for index, node in enumerate(arguments) if nodes.storages_of(node) & written},
        any(not tensor.is_leaf for tensor in nodes.tensors_of(every_node)),
    )


def _require_portable(graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    every_node = list(nodes.all_nodes(graph))
    if any(isinstance(each, list) for each in inputs):
        raise StaysOnHostError("it is a backward pass")
    for tensor in [*filter(torch.is_tensor, inputs), *nodes.tensors_of(every_node)]:
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if type(tensor) not in (Tensor, nn.Parameter, FakeTensor) or not is_dense:
            raise StaysOnHostError("it has a tensor of a subclass, or one that is not dense")
        if tensor.device.type != "cpu":
            raise StaysOnHostError(f"it has a tensor on {tensor.device}")
    for node in filter(nodes.is_call, every_node):
        if nodes.tensors_of([node, node.all_input_nodes]) and not _is_portable(node):
            raise StaysOnHostError(f"it calls {nodes.name_of(node) or node.target}")
    if not nodes.tensors_of(graph.graph.output_node().args):
        raise StaysOnHostError("it only updates its inputs, which is faster than copying them")


def _is_portable(node: fx.Node) -> bool:
    name, named = nodes.name_of(node), nodes.named_arguments(node)
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return name in _PORTABLE_SUBGRAPH_CALLS
    if name in _HOST_CALLS or named.get("sparse") or named.get("sparse_grad"):
        return False
    if name == "tensor_split" and nodes.tensors_of([node.args[1:], dict(node.kwargs)]):
        return False
    return node.op == "call_method" or getattr(node.target, "__module__", "") in _PORTABLE_MODULES


def _split_off_views(
    graph: fx.GraphModule, reshaped: set[int]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """Returns the graph's last views as a graph of their own, and the nodes that are its inputs."""
    views = fx.Graph()
    made: dict[fx.Node, fx.Node] = {}
    roots: list[fx.Node] = []

    def on_host(node: fx.Node) -> fx.Node:
        # An op in place, or one that has nothing to do, returns its operand itself.
        while (operand := _returned_operand(node)) is not None:
            node = operand
        if node in made:
            return made[node]
        if not nodes.is_view(node):
            with views.inserting_before():
                made[node] = views.placeholder(f"root_{len(roots)}")
            roots.insert(0, node)
            return made[node]
        if nodes.storages_of(node) & reshaped:
            raise StaysOnHostError("it returns a view of a tensor whose shape it changes in place")
        operands = {each: on_host(each) for each in node.all_input_nodes}
        has_history = any(not tensor.is_leaf for tensor in nodes.tensors_of(node))
        views.call_function(torch._C._set_grad_enabled, (has_history,))
        made[node] = views.node_copy(node, operands.__getitem__)
        return made[node]

    views.output(fx.map_arg(graph.graph.output_node().args[0], on_host))
    return fx.GraphModule({}, views), roots


def _returned_operand(node: fx.Node) -> fx.Node | None:
    operand, value = next(iter(node.args), None), nodes.value_of(node)
    is_same = isinstance(operand, fx.Node) and nodes.value_of(operand) is value
    return operand if is_same and isinstance(value, Tensor) else None  # type: ignore[return-value]


def _on_device(module: fx.GraphModule, results: list[fx.Node] | None = None) -> fx.GraphModule:
    """Returns a copy that makes all of its tensors on the device, and gives `results` if set."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    attributes: dict[str, Any] = {}
    for node in module.graph.nodes:
        if node.op == "output" and results is not None:
            graph.output([copies[each] for each in results])
            continue
        copy = graph.node_copy(node, copies.__getitem__)
        has_operands = bool(nodes.tensors_of(node.all_input_nodes))
        if node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
            is_subgraph = isinstance(value, fx.GraphModule)
            attributes[node.target] = _on_device(value) if is_subgraph else value
        elif nodes.is_call(node) and has_operands:
            _retarget(copy)
        elif "autocast" in nodes.name_of(node):
            graph.call_function(host_context.follow_autocast)
        may_be_on_host = not has_operands or _is_constructor(node)
        if may_be_on_host and node.op not in ("placeholder", "output") and nodes.tensors_of(node):
            copy = graph.call_function(to_device, (copy,))
        copies[node] = copy
    return fx.GraphModule(attributes, graph)


def _is_constructor(node: fx.Node) -> bool:
    """Whether its result's device is not that of its operands."""
    return node.target == "type" or node.target in _device_constructors()  # type: ignore[no-untyped-call, unused-ignore]


def _retarget(node: fx.Node) -> None:
    """Makes a call that names the host name the device."""
    name = nodes.name_of(node)
    if name in _CHECKPOINTS:
        node.target, node.kwargs = host_context.checkpoint, {}
    elif name == "cpu":
        node.target, node.args = "to", (node.args[0], DEVICE)
    elif name == "to" and isinstance(next(iter(node.args[1:]), None), str | torch.device):
        node.update_arg(1, DEVICE)
    if node.kwargs.get("device") is not None:
        node.update_kwarg("device", DEVICE)
