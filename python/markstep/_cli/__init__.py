"""The `markstep` command.

PyTorch takes seconds to import, so it is loaded only once the flags and files are known good.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import markstep
from markstep._cli import bench, run
from markstep._cli.doctor import command as doctor
from markstep._cli.profile import command as profile
from markstep._cli.train import command as train
from markstep._support.errors import one_line

_COMMANDS = {"run": run, "train": train, "bench": bench, "profile": profile, "doctor": doctor}

_EXIT_FAILED, _EXIT_BAD_FLAGS, _EXIT_INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Prints the cause alone, without the usage text that would bury it."""
        self.exit(_EXIT_BAD_FLAGS, f"{self.prog}: {message}\n")


def _make_parser() -> argparse.ArgumentParser:
    # With abbreviations, every new flag could break a command line that works today.
    parser = _Parser(
        prog="markstep",
        description="A lazy-tensor training runtime for PyTorch.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"markstep {markstep.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.add_flags(
            subparsers.add_parser(
                name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False
            )
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns the exit status."""
    status = _run(_make_parser().parse_args(argv))
    # Pending work would still run at exit, and a failure in it would add a traceback to the one
    # line. A caller that gives arguments is a program of its own, and goes on.
    if status != 0 and argv is None and (flush := sys.modules.get("markstep._runtime.flush")):
        flush.cancel()
    return status


def _run(flags: argparse.Namespace) -> int:
    try:
        _COMMANDS[flags.command].run(flags)
        sys.stdout.flush()
    except Exception as error:
        if (line := one_line(error)) is None:
            raise
        print(f"markstep {flags.command}: {line}", file=sys.stderr)
        _drop_unwritable_output()
        return _EXIT_FAILED
    except KeyboardInterrupt:
        print(f"markstep {flags.command}: interrupted", file=sys.stderr)
        return _EXIT_INTERRUPTED
    return 0


def _drop_unwritable_output() -> None:
    """Discards what standard output could not take.

    Python would try again at exit, and report a full disk or a closed pipe a second time.
    """
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
