"""The failures that the command line reports without a traceback."""

import os
import re

# PyTorch's allocator and C++ code raise a plain RuntimeError with one of these.
_OUT_OF_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|bad_alloc", re.IGNORECASE)


class CommandError(Exception):
    """A command cannot go on. The message is one line that names the cause."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return _OUT_OF_MEMORY.search(str(error)) is not None
    return isinstance(error, MemoryError)


def one_line(error: Exception) -> str | None:
    """Describes a failure that the user or the machine caused. A bug of ours gives None."""
    if isinstance(error, CommandError):
        return str(error)
    if is_out_of_memory(error):
        asked = re.search(r"allocate (\d+) bytes", str(error))
        detail = f" when asking for {int(asked[1]) / 2**20:,.0f} MiB" if asked else ""
        return f"out of memory{detail}: try a smaller --batch-size or --image-size"
    if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        return "cannot start a thread: the system is at its limit of threads or of memory"
    if isinstance(error, OSError) and error.strerror:
        is_named = isinstance(error.filename, str | bytes | os.PathLike)
        return f"{os.fsdecode(error.filename)}: {error.strerror}" if is_named else error.strerror
    return None
