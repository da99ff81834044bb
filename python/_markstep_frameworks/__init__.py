"""Keeps a script that never names `xla` on its GPU, or under `markstep run` on the CPU's path.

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
# `markstep run` sets this variable. The module that it asks for is an entry point of Python's
# start-up, which no other process loads.
_RUN_VARIABLE, _RUN_ENTRY_POINT = "_MARKSTEP_RUN", "markstep._run"

_has_begun_plain_script = _script_imported_torch_xla = False


def is_installed() -> bool:
    return any(isinstance(finder, _Watcher) for finder in sys.meta_path)


def install() -> None:
    if is_installed():
        return
    if os.environ.pop(_MARK, None) and os.environ.get("USE_TORCH_XLA") == "off":
        del os.environ["USE_TORCH_XLA"]
    sys.meta_path.insert(0, _Watcher())
    if os.environ.get(_RUN_VARIABLE):
        __import__(_RUN_ENTRY_POINT, fromlist=["install"]).install()


def begin_plain_script() -> bool:
    """From now on, frameworks take the CPU's path. Returns whether this is the first call."""
    global _has_begun_plain_script
    was_begun, _has_begun_plain_script = _has_begun_plain_script, True
    return not was_begun


def is_plain_script() -> bool:
    """Whether markstep places this script's models, because the script does not."""
    return _has_begun_plain_script and not _script_imported_torch_xla


def main_has_imported(package: str) -> bool:
    """An import of a module that is loaded already leaves no trace but the name that it binds."""
    modules = (each for each in vars(sys.modules["__main__"]).values() if type(each) is type(sys))
    return any(each.__name__.partition(".")[0] == package for each in modules)


def probing_framework() -> str | None:
    """The framework whose `import torch_xla` is running, or None if the import is anyone else's."""
    package = str(_importer().get("__name__")).partition(".")[0]
    return package if package in _FRAMEWORKS else None


def _importer() -> dict[str, object]:
    """The globals of the module whose import of one of ours is running."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if "importlib" not in package and package not in ("torch_xla", "markstep", __name__):
            return frame.f_globals
    return {}


def _is_imported_by_script() -> bool:
    """Many installed libraries try to import `torch_xla`, and that asks for nothing."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    if frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "importlib.util":
        return False  # Nor does a mere search for the package.
    importer = _importer()
    folders = str(importer.get("__file__")).split(os.sep)
    is_library = "site-packages" in folders or "dist-packages" in folders
    return importer.get("__name__") == "__main__" or not is_library


class _Watcher:
    """An import finder that finds nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        global _script_imported_torch_xla  # noqa: PLW0603
        if name in _READERS_OF_THE_SWITCH:
            if "USE_TORCH_XLA" not in os.environ and _should_hide_from(name):
                os.environ.update({"USE_TORCH_XLA": "off", _MARK: "1"})
        elif name == "torch_xla":
            framework = probing_framework()
            if framework in _WITHOUT_A_SWITCH and _should_hide_from(framework):
                raise ModuleNotFoundError(
                    "torch_xla stays hidden from frameworks while a GPU is visible, and under "
                    "`markstep run`. To use the xla device, import torch_xla first, or set "
                    "PJRT_DEVICE.",
                    name=name,
                )
            _script_imported_torch_xla |= _is_imported_by_script()


def _should_hide_from(framework: str) -> bool:
    if os.environ.get("PJRT_DEVICE"):
        return False
    if is_plain_script():
        # Lightning takes the device only where the script tells it to.
        return framework != "lightning_utilities" or _sees_gpu()
    return not sys.modules.keys() & {"torch_xla", "markstep._api"} and _sees_gpu()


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
