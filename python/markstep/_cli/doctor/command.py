"""Prints a line for each check, and goes on past those that fail."""

import argparse
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

import markstep
from markstep._support import environment, installation, packages
from markstep._support.errors import CommandError

SUMMARY = "Check the installation: versions, CPU, devices and a short self-test."

_SELF_TEST_SECONDS = 120
_SWITCH_PREFIXES = ("MARKSTEP_", "XLA_", "PT_XLA_", "PJRT_", "CPU_NUM_DEVICES", "OMP_NUM_THREADS")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(flags: argparse.Namespace) -> None:
    _print_row("markstep", markstep.__version__)
    _print_row("Python", f"{platform.python_version()} on {platform.platform(terse=True)}")
    for package in ("torch", "numpy", "grpcio", "protobuf"):
        _print_row(package, _version(package) or "not installed")
    _print_row("built for", f"torch {installation.built_for() or 'unknown'}")
    _print_row("CPU", _cpu_name())
    _print_row("cores", f"{len(os.sched_getaffinity(0))} usable, of {os.cpu_count()}")
    switches = [f"{k}={v}" for k, v in environment.with_prefixes(*_SWITCH_PREFIXES).items()]
    _print_row("switches", " ".join(switches) or "none set")
    problems = list(_conflicts())
    _print_row("torch_xla", "in conflict" if problems else "markstep's, and no other")
    problems += _self_test()
    for problem in problems:
        _print_row("PROBLEM", problem)
    if problems:
        raise CommandError(f"found {len(problems)} problem{'s' * (len(problems) > 1)}")


def _print_row(name: str, value: str) -> None:
    print(f"{name:<17}{value}", flush=True)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(errors="replace").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _conflicts() -> Iterator[str]:
    if version := installation.rival_version():
        yield (
            f"PyTorch/XLA {version} is installed, and its files go where markstep's do: "
            "run `pip uninstall torch_xla markstep`, and install the one that you want"
        )
    ours = packages.TORCH_XLA.resolve()
    spec = util.find_spec("torch_xla")
    if spec is None or spec.origin is None:
        yield "markstep's torch_xla package is missing: install markstep again"
    elif Path(spec.origin).resolve().parent != ours:
        yield f"`import torch_xla` finds {spec.origin}, and not markstep's in {ours}"


def _self_test() -> Iterator[str]:
    """In a process of its own, as an engine built for another PyTorch or CPU may crash."""
    command = [sys.executable, "-P", "-m", "markstep._cli.doctor.self_test"]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SELF_TEST_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        yield f"the self-test did not end within {_SELF_TEST_SECONDS} s"
        return
    for name, tab, value in (line.partition("\t") for line in done.stdout.splitlines()):
        if tab:
            _print_row(name, value)
    if done.returncode < 0:
        yield f"the self-test was ended by signal {-done.returncode}"
    elif done.returncode > 0:
        last_words = done.stderr.strip().rpartition("\n")[2]
        yield f"the self-test failed: {last_words}"
