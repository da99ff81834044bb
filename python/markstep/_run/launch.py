"""Starts Python so that it runs its script as `markstep run` does.

One variable asks for that, and `markstep.pth` reads it as Python starts. The script thus has an
ordinary interpreter to itself, and the Python processes that it starts inherit the request.
"""

import os

import _markstep_frameworks
from markstep._support import environment
from markstep._support.errors import CommandError

# After an op on the host, OpenMP's threads would spin for milliseconds on the cores that the
# device's step needs next. This many spins still bridge the gap between two ops.
_OPENMP_SPINS = 10_000


def variables() -> dict[str, str]:
    """Returns the environment for such a process."""
    if not _markstep_frameworks.is_installed():
        raise CommandError(
            "Python did not read markstep.pth as it started: install markstep into "
            "site-packages, and leave out Python's option -S"
        )
    found = environment.for_child(environment.RUN_PROCESS, str(os.getpid()))
    if not environment.OPENMP_WAITING.is_set():
        found.setdefault(environment.OPENMP_SPINS.name, str(_OPENMP_SPINS))
    return found
