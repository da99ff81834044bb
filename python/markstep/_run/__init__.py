"""Runs a script that was written for the CPU on the device: `markstep run` and `install()`.

This module loads as Python starts, so it imports nothing that is slow.
"""

import sys
from typing import Any

import _markstep_frameworks
from markstep._run.imports import when_imported


def install() -> None:
    """From now on, models that train faster on markstep's device move there by themselves.

    It is what `markstep run` does before a script starts. A second call changes nothing.
    """
    if _markstep_frameworks.begin_plain_script():
        # The script may set up PyTorch's environment first, or never import it.
        when_imported("torch", _install_hooks)


def load_ipython_extension(shell: Any) -> None:
    """Serves `%load_ext markstep`. A notebook never exits, so its cells get the summary."""
    install()
    shell.events.register("post_run_cell", _print_news)


def _print_news(_cell_result: object) -> None:
    if hooks := sys.modules.get("markstep._run.hooks"):
        hooks.placement.summary.print_news()


def _install_hooks() -> None:
    from markstep._run import hooks

    hooks.install()
