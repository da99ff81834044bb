"""The flags of `markstep profile`, and the run of the script."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from markstep._cli.profile import summary
from markstep._cli.profile.findings import Findings
from markstep._run import launch
from markstep._support import environment
from markstep._support.errors import CommandError

SUMMARY = "Run a training script, and show where its steps' time goes."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the page to write (default: NAME.profile.html in the current folder, for NAME.py)",
    )
    # One list, because argparse drops a `--` that follows a positional argument of its own.
    parser.add_argument(
        "words",
        nargs=argparse.PARSER,
        metavar="SCRIPT",
        help="a PyTorch or PyTorch/XLA script, and its arguments",
    )


def run(flags: argparse.Namespace) -> None:
    words = flags.words[1:] if flags.words[0] == "--" else flags.words
    script = Path(words[0])
    if not script.is_file():
        raise CommandError(f"there is no file {script}")
    out = flags.out or Path(f"{script.stem}.profile.html")
    _require_writable(out, script)
    with tempfile.TemporaryDirectory(prefix="markstep-profile-") as folder:
        status = _run_script(words, folder)
        reports = [json.loads(file.read_bytes()) for file in Path(folder).glob("*.json")]
    if reports:
        # The arguments stay out: a page gets passed around, and they may hold a token.
        _show(Findings(script.name, _first_replica(reports)), out)
    elif status == 0:
        raise CommandError(f"{script} ran nothing on an xla device, so there is no profile")
    else:
        print(f"markstep profile: {script} failed and left no profile", file=sys.stderr)
    if status != 0:
        raise SystemExit(status if status > 0 else 128 - status)


def _require_writable(out: Path, script: Path) -> None:
    """Checks the page's path before the script runs, which may take hours."""
    if out.is_dir():
        raise CommandError(f"cannot write {out}: it is a folder")
    if out.exists() and out.samefile(script):
        raise CommandError(f"cannot write {out}: it is the script")
    # The page is written beside the old one and then renamed, unless it goes to a device.
    needed = [out] if out.exists() else []
    needed += [out.parent] if out.is_file() or not out.exists() else []
    if not out.parent.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
        raise CommandError(f"cannot write {out}: its folder is missing, or it is read-only")


def _run_script(words: list[str], folder: str) -> int:
    """Runs the script in a process of its own, as `markstep run` would, and returns its status."""
    variables = launch.variables() | {environment.PROFILE_FOLDER.name: folder}
    with subprocess.Popen([sys.executable, "--", *words], env=variables) as process:
        # A terminal sends Ctrl-C to the script too, which then ends and leaves its report.
        old_handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
        }
        try:
            return process.wait()
        finally:
            for number, handler in old_handlers.items():
                signal.signal(number, handler)


def _first_replica(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the report of the first replica that trained.

    A launcher may use the device too, but takes fewer steps than its replicas.
    """
    return max(reports, key=lambda report: (report["replica"][0] == 0, len(report["steps"])))


def _show(findings: Findings, out: Path) -> None:
    # These load Jinja2 and filelock, which `markstep --help` should not wait for.
    from markstep._cli.profile import page
    from markstep._support.atomic_file import atomic_write

    text = summary.render(findings)
    try:
        with atomic_write(out) as file:
            file.write(page.render(findings).encode(errors="backslashreplace"))
        text += f"\n\nWrote {out}"
    except OSError as error:
        raise CommandError(f"cannot write {out}: {error.strerror}") from error
    finally:
        # Last, so that a closed pipe does not cost the page.
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
