"""An exported model, and the folder that holds it.

functions/forward.mlir       the module, as text
functions/forward.bytecode   the same as a portable artifact, where jaxlib is installed
functions/forward.meta       JSON: the signature, and where each input comes from
data/<name>                  each parameter and buffer, in NumPy's format
constants/<index>            each other tensor, likewise
"""

import contextlib
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from torch_xla._stablehlo_text import STABLEHLO_VERSION, to_bytecode

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Signature:
    shape: list[int]
    dtype: str

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Signature":
        return cls(list(tensor.shape), str(tensor.dtype).removeprefix("torch."))

    def __str__(self) -> str:
        return f"{self.dtype}{self.shape}"


@dataclass(frozen=True)
class Location:
    type_: str  # "parameter" goes by name; "input_arg" and "constant" by position.
    position: int = -1
    name: str = ""


@dataclass(frozen=True)
class Meta:
    input_signature: list[Signature]
    output_signature: list[Signature]
    input_locations: list[Location]
    input_pytree_spec: str
    output_pytree_spec: str
    # The arguments and results that are no tensors, by position. They are part of the program.
    fixed_inputs: dict[str, object]
    fixed_outputs: dict[str, object]
    name: str = "forward"
    stablehlo_version: str = STABLEHLO_VERSION
    format_version: int = _FORMAT_VERSION


@dataclass(frozen=True)
class Bundle:
    text: str
    meta: Meta
    state: dict[str, torch.Tensor]
    constants: list[torch.Tensor]


def save(bundle: Bundle, folder: Path, with_state: bool) -> None:
    for part in ("functions", "data", "constants"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    function = folder / "functions" / "forward"
    function.with_suffix(".mlir").write_text(bundle.text)
    function.with_suffix(".meta").write_text(json.dumps(dataclasses.asdict(bundle.meta)))
    function.with_suffix(".bytecode").unlink(missing_ok=True)
    with contextlib.suppress(ModuleNotFoundError):
        function.with_suffix(".bytecode").write_bytes(to_bytecode(bundle.text))
    for name, tensor in bundle.state.items() if with_state else ():
        _write(_state_file(folder, name), tensor)
    for index, tensor in enumerate(bundle.constants):
        _write(folder / "constants" / str(index), tensor)


def load(folder: Path) -> Bundle:
    function = folder / "functions" / "forward"
    meta = _read_meta(function.with_suffix(".meta"))
    state: dict[str, torch.Tensor] = {}
    constants: list[torch.Tensor] = []
    for location, signature in zip(meta.input_locations, meta.input_signature, strict=True):
        if location.type_ == "parameter":
            state[location.name] = _read(_state_file(folder, location.name), signature)
        elif location.type_ == "constant":
            constants.append(_read(folder / "constants" / str(len(constants)), signature))
    return Bundle(function.with_suffix(".mlir").read_text(), meta, state, constants)


def _read_meta(path: Path) -> Meta:
    try:
        fields = json.loads(path.read_text())
        if (version := fields.get("format_version")) != _FORMAT_VERSION:
            raise ValueError(f"its format is {version}, and this markstep reads {_FORMAT_VERSION}")
        for key in ("input_signature", "output_signature"):
            fields[key] = [Signature(**each) for each in fields[key]]
        fields["input_locations"] = [Location(**each) for each in fields["input_locations"]]
        return Meta(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _state_file(folder: Path, name: str) -> Path:
    return folder / "data" / name.replace("%", "%25").replace("/", "%2F")


def _write(path: Path, tensor: torch.Tensor) -> None:
    with path.open("wb") as file:
        # NumPy has no bfloat16, and float32 holds it exactly.
        np.save(file, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())


def _read(path: Path, signature: Signature) -> torch.Tensor:
    try:
        tensor = torch.from_numpy(np.load(path))
    except (EOFError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if signature.dtype == "bfloat16":
        tensor = tensor.bfloat16()
    if Signature.of(tensor) != signature:
        raise ValueError(f"{path} holds {Signature.of(tensor)}, but the model takes {signature}")
    return tensor
