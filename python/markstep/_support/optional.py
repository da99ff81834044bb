"""Packages that only some flags need."""

from importlib.util import find_spec

from markstep._support.errors import CommandError


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def require(module: str, needed_by: str, package: str | None = None) -> None:
    """Checks, without importing it, that a module is there."""
    if not is_installed(module):
        package = package or module
        raise CommandError(f"{needed_by} needs {package}: pip install {package}")
