"""Starts markstep in a process that receives our objects in a pickle.

Unpickling a function imports only its own module. The other process may never have imported
`torch_xla`, and would then use the device without our changes to PyTorch.
"""

import importlib
from typing import Any


class _Startup:
    def __reduce__(self) -> Any:
        return importlib.import_module, ("markstep._api",)


# Unpickling this starts markstep, so it goes first among a call's arguments.
STARTUP = _Startup()
