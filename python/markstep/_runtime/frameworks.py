"""Tells a script that wants the device from one whose framework merely looked for it.

Lightning's `accelerator="auto"` takes the device whenever we report one, and then refuses mixed
precision. So we report none to a script that has not asked.
"""

import sys
from types import FrameType

from _markstep_frameworks import is_plain_script, main_has_imported, probing_framework
from markstep._support import environment

# This module loads as markstep starts, before that gives PJRT_DEVICE its default.
WAS_ONLY_PROBED = (
    bool(probing_framework() or is_plain_script()) and not environment.PJRT_DEVICE.get()
)


def is_device_wanted() -> bool:
    if not WAS_ONLY_PROBED or environment.PJRT_DEVICE.get():
        return True
    # A plain script imports markstep only to call `install`.
    if main_has_imported("torch_xla") or (main_has_imported("markstep") and not is_plain_script()):
        return True
    return _lightning_was_told_to_use_it()


def _lightning_was_told_to_use_it() -> bool:
    """Whether Lightning was asked for the device. We read its arguments from the call stack.

    Lightning asks for the device count while it parses a trainer's arguments, and passes none of
    them to us.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").endswith("connector"):
            connector = frame.f_locals.get("self")
            flags = [getattr(connector, f"_{x}_flag", "") for x in ("accelerator", "strategy")]
            if flags[0] == "tpu" or "xla" in str(flags).lower():
                return True
        frame = frame.f_back
    return False
