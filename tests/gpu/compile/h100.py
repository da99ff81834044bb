"""Compiles steps for an H100 with the CUDA plugin and no GPU, and reads the optimized programs."""

import importlib.util
import json
from dataclasses import dataclass
from pathlib import Path

import torch_xla
from markstep._accelerators import compile_options
from markstep._runtime.native import engine
from markstep._support.protobuf_schema import message_classes

COMPUTE_CAPABILITY = 9

# A `GpuTargetConfigProto`, from NVIDIA's figures for the H100 SXM.
TARGET = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 12 }}
runtime_version {{ major: 13 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {COMPUTE_CAPABILITY} }}
  dnn_version: "9.12.0"
  runtime_version: "13.0.0"
  driver_version: "13.0.0"
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: {2**31 - 1}
  block_dim_limit_y: {2**16 - 1}
  block_dim_limit_z: {2**16 - 1}
  registers_per_block_limit: {2**16}
  registers_per_core_limit: {2**16}
  shared_memory_per_block: {48 << 10}
  shared_memory_per_block_optin: {227 << 10}
  shared_memory_per_core: {228 << 10}
  l2_cache_size: {50 << 20}
  device_memory_size: {80 * 10**9}
  memory_bandwidth: {3350 * 10**9}
}}
"""

# From OpenXLA's xla.proto, hlo.proto and xla_data.proto.
MESSAGES = message_classes(
    {
        "ModuleWithConfig": ["1 Module module"],
        "Module": ["3 Computation[] computations", "8 Aliases input_output_alias"],
        "Aliases": ["1 Alias[] entries"],
        "Alias": ["2 int64 parameter_number"],
        "Computation": ["2 Instruction[] instructions", "5 int64 id"],
        "Instruction": [
            "1 string name",
            "2 string opcode",
            "3 Shape shape",
            "28 string custom_call_target",
            "35 int64 id",
            "36 int64[] operand_ids",
            "38 int64[] called_computation_ids",
            "43 bytes backend_config",
        ],
        "Shape": ["2 int32 element_type", "3 int64[] dimensions"],
    }
)
ELEMENT_TYPES = {4: "s32", 10: "f16", 11: "f32", 12: "f64", 15: "c64", 16: "bf16"}


@dataclass(frozen=True)
class Product:
    """A matmul, a convolution or attention.

    Its target is the library's entry point, or the opcode if XLA writes the kernel itself. In a
    fusion that cuDNN runs, it is the opcode after `__cudnn$`.
    """

    target: str
    dtype: str
    shapes: tuple


@dataclass
class Program:
    products: list[Product]
    opcodes: set[str]
    aliased_bytes: int
    temporary_bytes: int


def plugin():
    (folder,) = importlib.util.find_spec("jax_plugins.xla_cuda13").submodule_search_locations
    return str(Path(folder, "xla_cuda_plugin.so"))


def start_rehearsal(partitions=1):
    engine.rehearse("cuda", COMPUTE_CAPABILITY, partitions)


def modules_of(step):
    """Runs a step on the CPU, and returns the StableHLO that a GPU would have been given."""
    torch_xla.sync(wait=True)
    engine.take_rehearsed_modules()
    kept = step()
    torch_xla.sync(wait=True)
    del kept
    return list(dict.fromkeys(engine.take_rehearsed_modules()))


def cudnn_computations(module):
    """Returns the ids of the fused computations that cuDNN runs, as a convolution with its bias."""
    ids = set()
    for computation in module.computations:
        for each in computation.instructions:
            if each.opcode == "fusion":
                config = json.loads(each.backend_config or "{}").get("fusion_backend_config", {})
                if config.get("kind") == "__cudnn$fusion":
                    ids.update(each.called_computation_ids)
    return ids


def compile_module(stablehlo, devices=1):
    topology = {"topology": f"1x1x{devices}", "target_config": TARGET}
    options = compile_options.serialize("cuda", range(devices), "sdy.mesh" in stablehlo)
    hlo, _, aliased, temporary = engine.compile_offline(plugin(), topology, stablehlo, options)
    module = MESSAGES["ModuleWithConfig"].FromString(hlo).module
    products, opcodes = [], set()
    in_cudnn = cudnn_computations(module)
    for computation in module.computations:
        library = "__cudnn$" if computation.id in in_cudnn else ""
        shapes = {each.id & 0xFFFFFFFF: each.shape for each in computation.instructions}
        for each in computation.instructions:
            opcodes.add(each.opcode)
            target = each.custom_call_target or each.opcode
            if target.startswith(("__cublas", "__cudnn", "dot", "convolution")):
                operands = [shapes[n & 0xFFFFFFFF] for n in each.operand_ids[:2]]
                sizes = tuple(tuple(operand.dimensions) for operand in operands)
                dtype = ELEMENT_TYPES[operands[0].element_type]
                products.append(Product(library + target, dtype, sizes))
    return Program(products, opcodes, aliased, temporary)
