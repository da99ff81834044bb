"""Lightning looks for a distribution named `torch_xla`, and not for the package.

Shipping one would claim PyTorch/XLA's name. So it exists only in a process that has imported
`torch_xla`, and only for those who ask for it by name.
"""

import importlib.metadata
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class _Alias(importlib.metadata.Distribution):
    def __init__(self, version: str) -> None:
        self._text = (
            f"Metadata-Version: 2.1\nName: torch_xla\nVersion: {version}\n"
            "Summary: markstep's stand-in for PyTorch/XLA\n"
        )

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parents[1] / path


class _Finder(importlib.metadata.DistributionFinder):
    def __init__(self, version: str) -> None:
        self._alias = _Alias(version)

    def find_spec(self, *_: Any, **__: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        name = getattr(context, "name", None) or ""
        return [self._alias] if name.lower().replace("-", "_") == "torch_xla" else []


def install(version: str) -> None:
    sys.meta_path.append(_Finder(version))
