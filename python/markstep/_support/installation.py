"""Detects a broken installation, which would otherwise show as an unknown symbol or a crash."""

import importlib.machinery
import importlib.metadata
import importlib.util
from pathlib import Path


def pytorch_xla_version() -> str | None:
    """Returns the version of PyTorch/XLA, if it is installed too."""
    # We search only the disk, because importing our `torch_xla` adds a distribution of that name.
    context = importlib.metadata.DistributionFinder.Context(name="torch_xla")
    return next(
        (each.version for each in importlib.machinery.PathFinder.find_distributions(context)), None
    )


def built_for() -> str | None:
    """The version of PyTorch that the engine was compiled against."""
    spec = importlib.util.find_spec("markstep._engine")
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).resolve().with_name("torch_version.txt").read_text().strip()


def check_compatible(torch_version: str) -> None:
    if other := pytorch_xla_version():
        raise ImportError(
            f"PyTorch/XLA {other} is installed beside markstep, and both provide torch_xla. "
            "Run `pip uninstall torch_xla markstep`, and install the one that you want."
        )
    wanted = built_for()
    if wanted and wanted.split(".")[:2] != torch_version.split(".")[:2]:
        series = ".".join(wanted.split(".")[:2])
        raise ImportError(
            f"markstep was built for PyTorch {wanted}, but this is {torch_version}. "
            f"Run `pip install 'torch=={series}.*'`, or build markstep again against this PyTorch: "
            "`pip install --no-build-isolation --no-deps --force-reinstall .` in its source."
        )
