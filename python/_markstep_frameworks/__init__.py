"""Keeps a script that never names `xla` on its GPU, or under `markstep run` on the CPU's path.

Several frameworks move to the `xla` device as soon as they can import `torch_xla`, ahead of a GPU.
They decide before any of our code would run, so `markstep.pth` installs this when Python starts.
It therefore imports nothing that is slow, not even markstep's table of environment variables, and
acts only when one of them is imported.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would be slow.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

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
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

_has_begun_plain_script = _script_uses_torch_xla = False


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
    return _has_begun_plain_script and not _script_uses_torch_xla


def main_has_imported(package: str) -> bool:
    """An import of a module that is loaded already leaves no trace but the name that it binds."""
    modules = (each for each in vars(sys.modules["__main__"]).values() if type(each) is type(sys))
    return any(each.__name__.partition(".")[0] == package for each in modules)


def probing_framework() -> str | None:
    """The framework whose `import torch_xla` is running, or None if the import is anyone else's."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if "importlib" not in package and package not in ("torch_xla", "markstep", __name__):
            return package if package in _FRAMEWORKS else None
    return None


def _script_names_torch_xla() -> bool:
    """Whether any of the script's own code that is running imports `torch_xla`, now or later.

    Installed libraries do not count, since many of them try the import unasked.
    """
    frame = sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        module, folders = (
            frame.f_globals.get("__name__", ""),
            frame.f_code.co_filename.split(os.sep),
        )
        is_library = module != "__main__" and not _LIBRARY_FOLDERS.isdisjoint(folders)
        if not is_library and any(x.split(".")[0] == "torch_xla" for x in frame.f_code.co_names):
            return True
    return False


class _Watcher:
    """An import finder that finds only the one module that needs a patch."""

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name == "accelerate.utils.operations":
            from _markstep_frameworks import accelerate_patch

            return accelerate_patch.find_spec(name, path)
        if name == "torch_xla" or name in _READERS_OF_THE_SWITCH:
            _hide_if_unwanted(name)
        return None


def _hide_if_unwanted(imported: str) -> None:
    global _script_uses_torch_xla  # noqa: PLW0603
    if is_plain_script():
        _script_uses_torch_xla = _script_names_torch_xla()
    if imported in _READERS_OF_THE_SWITCH:
        if "USE_TORCH_XLA" not in os.environ and _should_hide_from(imported):
            os.environ.update({"USE_TORCH_XLA": "off", _MARK: "1"})
    elif (framework := probing_framework()) in _WITHOUT_A_SWITCH and _should_hide_from(framework):
        raise ModuleNotFoundError(
            "torch_xla stays hidden from frameworks while a GPU is visible, and under "
            "`markstep run`. To use the xla device, import torch_xla first, or set PJRT_DEVICE.",
            name=imported,
        )


def _should_hide_from(framework: str | None) -> bool:
    if os.environ.get("PJRT_DEVICE"):
        return False
    if is_plain_script():
        # Lightning takes the device only where the script tells it to.
        return framework != "lightning_utilities" or sees_gpu()
    return not sys.modules.keys() & {"torch_xla", "markstep._api"} and sees_gpu()


def sees_gpu() -> bool:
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
