"""Keeps the wrappers that we put around PyTorch's functions out of a script's tracebacks."""

from types import CodeType, FrameType

# All functions of these modules stand in for PyTorch's.
_WRAPPING_MODULES = ("markstep._torch.", "markstep._run.mixing", "markstep._run.mixed_gradients")
# Single functions of other modules that do.
wrapper_code: set[CodeType] = set()


def hide_wrappers(error: BaseException) -> None:
    """Drops our wrappers' frames from the traceback. A bare `raise` adds none back."""
    while error.__traceback__ and _is_wrapper(error.__traceback__.tb_frame):
        error.__traceback__ = error.__traceback__.tb_next
    entry = error.__traceback__
    while entry and entry.tb_next:
        if _is_wrapper(entry.tb_next.tb_frame):
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next


def _is_wrapper(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return frame.f_code in wrapper_code or module.startswith(_WRAPPING_MODULES)
