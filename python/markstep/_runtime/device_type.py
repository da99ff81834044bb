"""The kind of hardware behind the `xla` device, which `PJRT_DEVICE` names."""

from markstep._runtime import frameworks
from markstep._support import environment


def device_type() -> str | None:
    """Returns the kind of device, such as `CPU`."""
    if name := environment.PJRT_DEVICE.get():
        return name
    has_default = environment.SELECT_DEFAULT_DEVICE.is_on()
    return "CPU" if frameworks.WAS_ONLY_PROBED and has_default else None


def select_default() -> None:
    """Sets `PJRT_DEVICE` to `CPU` if it is unset.

    If a framework only probed for `torch_xla`, the variable stays unset, because child processes
    would take it for the user's request.
    """
    if device_type() is None and environment.SELECT_DEFAULT_DEVICE.is_on():
        environment.PJRT_DEVICE.set("CPU")
