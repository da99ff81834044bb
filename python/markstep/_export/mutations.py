"""Finds which of its tensors an exported program writes to, and refuses writes to aliases."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from markstep._export.storage import Location


def split_outputs(
    program: ExportedProgram, inputs: list[Any], outputs: list[Any]
) -> tuple[list[Any], dict[int, torch.Tensor]]:
    """Returns the user's outputs, and the new values of the inputs that the program writes to.

    A functional program returns its writes as extra outputs.
    """
    signature = program.graph_signature
    specs = [s for s, v in zip(signature.input_specs, inputs, strict=True) if torch.is_tensor(v)]
    own = {spec.target: at for at, spec in enumerate(specs) if spec.kind != InputKind.USER_INPUT}
    users = {spec.arg.name: at for at, spec in enumerate(specs)}
    tensors = [each for each in inputs if torch.is_tensor(each)]
    results, written = [], {}
    for spec, value in zip(signature.output_specs, outputs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind.name.endswith("_MUTATION") and spec.target is not None:
            at = (users if spec.kind == OutputKind.USER_INPUT_MUTATION else own)[spec.target]
            written[at] = value.to(tensors[at].dtype).expand(tensors[at].shape)
        else:
            raise NotImplementedError(f"cannot export a program with a {spec.kind.name} output")
    return results, written


def require_untied(program: ExportedProgram, inputs: list[Any], written: Iterable[int]) -> None:
    """Refuses a program that writes to a tensor which shares its storage with another.

    An export holds each tensor by itself, so a write to one would not reach the other.
    """
    nodes = program.graph.find_nodes(op="placeholder")
    tensors = [(n, each) for n, each in zip(nodes, inputs, strict=True) if torch.is_tensor(each)]
    for node, tensor in (tensors[at] for at in written):
        for other_node, other in tensors:
            if other_node is not node and other_node.users and _share_storage(tensor, other):
                raise NotImplementedError(
                    f"cannot export a program that writes to {node.name}, "
                    f"which shares its storage with {other_node.name}"
                )


def require_unshared(written: list[Location], given: list[Any]) -> None:
    """Refuses a call if the model writes to an argument that shares its storage with another."""
    for position in (each.position for each in written if each.type_ == "input_arg"):
        tensor = torch.as_tensor(given[position])
        for at, other in enumerate(given):
            if at != position and torch.is_tensor(other) and _share_storage(tensor, other):
                raise ValueError(
                    f"the model writes to input {position}, "
                    f"which must not share its storage with input {at}"
                )


def _share_storage(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.numel() > 0 and first.untyped_storage() is second.untyped_storage()
