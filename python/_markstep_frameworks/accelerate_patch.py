"""Gives accelerate's `gather_object` the XLA case that it lacks.

With markstep installed and no GPU, accelerate takes the `xla` device unasked. Scripts that call
this function, as TRL's `GRPOTrainer` does, would then stop working. It is imported by name, so it
is replaced as soon as its module has run.
"""

import functools
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def find_spec(name: str, path: Any) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    if spec is None or type(spec.loader) is not SourceFileLoader:
        return None
    spec.loader = _PatchingLoader(name, spec.loader.path)
    return spec


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        original = module.gather_object

        @functools.wraps(original)
        def gather_object(object: Any) -> Any:
            state = module.PartialState()
            if state.distributed_type != module.DistributedType.XLA:
                return original(object)
            if state.num_processes == 1:
                return object
            xla_model = sys.modules["torch_xla.core.xla_model"]
            lists = xla_model.mesh_reduce("gather_object", object, list)
            return [item for each in lists for item in each]

        vars(module)["gather_object"] = gather_object
