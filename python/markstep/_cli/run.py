"""The flags of `markstep run`, and the start of the script."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from markstep._run import launch
from markstep._support.errors import CommandError

SUMMARY = "Run a PyTorch script that was written for the CPU, with its models on markstep."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "-m",
        dest="module_words",
        nargs=argparse.REMAINDER,
        help="run a module, as `python -m` does; all that follows it is the module's",
    )
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="a Python script, or - for standard input, and its arguments",
    )


def run(flags: argparse.Namespace) -> None:
    if flags.module_words is not None:
        # argparse gives a `--` and the words after it to the positional argument.
        _become_python(["-m", *flags.module_words, *flags.words])
    if not (words := flags.words[1:] if flags.words[:1] == ["--"] else flags.words):
        raise CommandError("name a script, or a module after -m")
    _become_python(["--", *words])


def _become_python(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process, so that its signals, streams and exit status are the script's."""
    sys.stdout.flush()
    command = [sys.executable, *_interpreter_options(), *arguments]
    os.execve(sys.executable, command, launch.variables())


def _interpreter_options() -> list[str]:
    """Returns the options before `-m markstep`, such as the `-u` that torchrun adds."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        # The `-m` may be the last of several letters.
        return options[:-1] if options[-1] == "-m" else [*options[:-1], options[-1][:-1]]
    return options
