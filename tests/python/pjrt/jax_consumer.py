"""Runs an exported folder on its `input.npy` with JAX alone, from the text and from bytecode."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax.extend import backend
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_enable_x64", True)
folder = Path(sys.argv[1])
meta = json.loads((folder / "functions/forward.meta").read_text())
text = (folder / "functions/forward.mlir").read_text()


def file_of(location):
    if location["type_"] == "parameter":
        return folder / "data" / location["name"]
    is_constant = location["type_"] == "constant"
    return folder / (f"constants/{location['position']}" if is_constant else "input.npy")


client = backend.get_backend("cpu")
device = client.local_devices()[0]
arguments = [jax.device_put(np.load(file_of(each)), device) for each in meta["input_locations"]]
bytecode = stablehlo.serialize_portable_artifact_str(text, meta["stablehlo_version"])
for form, module in {"text": text, "bytecode": bytecode}.items():
    (result,) = client.compile_and_load(module, [device]).execute(arguments)
    np.save(folder / f"{form}.npy", result)
