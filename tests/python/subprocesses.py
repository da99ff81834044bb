"""Runs Python in a process of its own."""

import os
import subprocess
import sys


def run_python(*arguments, must_succeed=True, timeout=600, cwd=None, emulator=(), **variables):
    """`variables` are added to its environment. The result holds its output, as text."""
    done = subprocess.run(
        [*emulator, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0 or not must_succeed, done.stdout + done.stderr
    return done
