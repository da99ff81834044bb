"""The environment variables of the explanations and of `markstep profile`."""

import os

from torch_xla._environment import _is_on


def debugs() -> bool:
    """Whether step ends point at what makes the program slow."""
    return _is_on("PT_XLA_DEBUG")


def debug_level() -> int:
    """1 explains each compile, and 2 each execution too."""
    return _count("PT_XLA_DEBUG_LEVEL", 2 if debugs() else 0)


def debug_file() -> str | None:
    return os.environ.get("PT_XLA_DEBUG_FILE") or None


def debug_frame_count() -> int:
    return _count("PT_XLA_DEBUG_MAX_FRAME", 8)


def graph_file() -> str | None:
    """Where each submitted graph is appended, less the replica's ordinal."""
    return os.environ.get("XLA_SAVE_TENSORS_FILE") or None


def graph_format() -> str:
    name = os.environ.get("XLA_SAVE_TENSORS_FMT") or "text"
    if graph_file() and name not in ("text", "dot", "hlo"):
        raise ValueError(f"XLA_SAVE_TENSORS_FMT must be text, dot or hlo, not {name!r}")
    return name


def keeps_source_lines() -> bool:
    return _is_on("XLA_IR_DEBUG") or _is_on("XLA_HLO_DEBUG")


def profile_folder() -> str | None:
    """Set by `markstep profile`, for the script that it runs."""
    return os.environ.get("_MARKSTEP_PROFILE_FOLDER") or None


def _count(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or len(text) > 9:
        raise ValueError(f"{name} must be a whole number from 0, not {text!r}")
    return int(text)
