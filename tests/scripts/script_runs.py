"""Runs a script of the corpus in an empty folder, with `python` or with `markstep run`.

A script takes its seed from the variable `SEED`. It prints "trained in <seconds> s" and
"final <name>: <number>", and asserts that it has learned.
"""

import dataclasses
import hashlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import saved_files

HERE = Path(__file__).resolve().parent
SCRIPTS = sorted((HERE / "corpus").glob("*.py"))
CACHE = HERE.parents[1] / "build" / "plain_runs"

ARGUMENTS = {"vision_digits_cnn": ["--epochs", "3", "--save-model"]}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
LAUNCHERS = {"distributed_data_parallel": [*TORCHRUN, "--nproc-per-node=2"]}
LIBRARIES = [
    "torch",
    "torchvision",
    "numpy",
    "scikit-learn",
    "transformers",
    "accelerate",
    "lightning",
]


@dataclasses.dataclass(frozen=True)
class Outcome:
    status: int
    metric: float | None
    seconds: float | None
    files: dict[str, str]
    errors: str  # All of standard error.

    @property
    def summary(self):
        """What `markstep run` said of where things ran."""
        return " ".join(re.findall(r"^markstep\b.*", self.errors, re.MULTILINE))


def _command(script, with_markstep):
    ours = ["-m", "markstep", "run"] if with_markstep else []
    return [*LAUNCHERS.get(script.stem, []), *ours, str(script), *ARGUMENTS.get(script.stem, [])]


def _last_number(pattern, text):
    found = re.findall(pattern, text, re.MULTILINE)
    return float(found[-1]) if found else None


def run(script, with_markstep, seed=0):
    variables = {"SEED": str(seed), "MPLBACKEND": "Agg", "HF_HUB_OFFLINE": "1"}
    variables["CUDA_VISIBLE_DEVICES"] = ""
    if not with_markstep:
        # Trainer and Accelerate would otherwise find `torch_xla`, and train on our device.
        variables["USE_TORCH_XLA"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, *_command(script, with_markstep)],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        return Outcome(
            done.returncode,
            _last_number(r"^final [\w ]+: (\S+)$", done.stdout),
            _last_number(r"^trained in (\S+) s$", done.stdout),
            saved_files.describe_folder(folder),
            done.stderr,
        )


def cached_plain_run(script, seed=0):
    """Runs plain PyTorch only if the script, this harness or a library has changed."""
    sources = [Path(each).read_text() for each in (script, __file__, saved_files.__file__)]
    versions = [sys.version, *map(importlib.metadata.version, LIBRARIES)]
    digest = hashlib.sha256(json.dumps([sources, versions]).encode()).hexdigest()[:16]
    entry = CACHE / f"{script.stem}-{seed}-{digest}.json"
    if entry.exists():
        return Outcome(**json.loads(entry.read_text()))
    outcome = run(script, with_markstep=False, seed=seed)
    assert outcome.metric is not None, f"It fails in plain PyTorch:\n{outcome.errors}"
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = entry.with_suffix(f".{os.getpid()}")
    unfinished.write_text(json.dumps(dataclasses.asdict(outcome)))
    unfinished.replace(entry)
    return outcome
