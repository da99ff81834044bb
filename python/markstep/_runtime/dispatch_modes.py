"""Keeps Dynamo, the tracer of `torch.compile`, out of our own functions and dispatch modes."""

from collections.abc import Callable
from typing import Any

from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode


def hide_from_dynamo(function: Callable[..., Any], callees_too: bool) -> None:
    """Makes Dynamo run the function as plain Python.

    Dynamo leaves PyTorch's own functions alone, but would compile ours in their place.
    """
    actions = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(
        actions.SKIP, actions.SKIP if callees_too else actions.DEFAULT
    )
    eval_frame.set_code_exec_strategy(function.__code__, strategy)


class LightDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call, unused-ignore]
    """A dispatch mode that does not import Dynamo. Give its handler to `hide_from_dynamo`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # With True, the first op would import all of `torch.compile`.
