"""Keeps a script that never names `xla` on its GPU.

Several frameworks move to the `xla` device as soon as they can import `torch_xla`, ahead of a GPU.
They decide before any of our code would run, so `markstep.pth` installs this when Python starts.
It therefore imports nothing that is slow, not even markstep's table of environment variables, and
acts only when one of them is imported.
"""

import os
import sys

# Each of these packages reads USE_TORCH_XLA once, as it is imported.
_READERS_OF_THE_SWITCH = ("accelerate.utils", "transformers.utils")
# These have no switch. They try to import `torch_xla`, and do without it if that fails.
_WITHOUT_A_SWITCH = ("ignite", "lightning_utilities")
_FRAMEWORKS = ("accelerate", "transformers", *_WITHOUT_A_SWITCH)
# Tells a child process that the switch is ours and not the user's, so that it decides for itself.
_MARK = "_MARKSTEP_SET_USE_TORCH_XLA"


def install() -> None:
    if any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        return
    if os.environ.pop(_MARK, None) and os.environ.get("USE_TORCH_XLA") == "off":
        del os.environ["USE_TORCH_XLA"]
    sys.meta_path.insert(0, _Watcher())


def probing_framework() -> str | None:
    """The framework whose `import torch_xla` is running, or None if the import is anyone else's."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if "importlib" not in package and package not in ("torch_xla", "markstep", __name__):
            return package if package in _FRAMEWORKS else None
    return None


class _Watcher:
    """An import finder that finds nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _READERS_OF_THE_SWITCH:
            if "USE_TORCH_XLA" not in os.environ and _should_keep_gpu():
                os.environ.update({"USE_TORCH_XLA": "off", _MARK: "1"})
        elif (
            name == "torch_xla" and probing_framework() in _WITHOUT_A_SWITCH and _should_keep_gpu()
        ):
            raise ModuleNotFoundError(
                "torch_xla stays hidden from frameworks while a GPU is visible. To use the xla "
                "device, import torch_xla first, or set PJRT_DEVICE.",
                name=name,
            )


def _should_keep_gpu() -> bool:
    has_asked = sys.modules.keys() & {"torch_xla", "markstep._api"} or os.environ.get("PJRT_DEVICE")
    return not has_asked and _sees_gpu()


def _sees_gpu() -> bool:
    """Whether a GPU is visible. It asks PyTorch only if the script has imported it.

    Importing PyTorch for the script would be slow, and might come before the script has set it up.
    """
    kinds = [getattr(sys.modules.get("torch"), name, None) for name in ("cuda", "xpu")]
    if counters := [kind.device_count for kind in kinds if kind and hasattr(kind, "device_count")]:
        # Unlike `is_available`, these leave the driver uninitialised, so the process can fork.
        return any(count() > 0 for count in counters)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))
