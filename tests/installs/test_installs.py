"""`make test-installs`: each way to install, in a new environment outside the checkout.

The last two compile everything, and the one from git takes what is committed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


class Environment:
    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "venv/bin"
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        (self.packages,) = folder.glob("venv/lib/*/site-packages")
        paths = os.environ["PATH"].split(os.pathsep)
        self.path = os.pathsep.join(each for each in paths if not each.startswith(sys.prefix))

    def run(self, program, *arguments, succeeds=True):
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env=os.environ | {"PATH": f"{self.programs}{os.pathsep}{self.path}".rstrip(os.pathsep)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == succeeds, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout + done.stderr

    def install_and_train(self, source):
        self.run("pip", "install", "--no-compile", source)
        assert float(re.search(r"test accuracy: ([\d.]+)%", self.run("markstep", "train"))[1]) > 97
        for marker in ("markstep/py.typed", "markstep/_engine.pyi", "torch_xla/py.typed"):
            assert (self.packages / marker).exists()


@pytest.fixture
def environment():
    with tempfile.TemporaryDirectory() as folder:  # Not `tmp_path`, which would keep gigabytes.
        yield Environment(Path(folder))


def built(kind, folder, settings=None):
    hook = f"from scikit_build_core.build import build_{kind} as f; f({str(folder)!r}, {settings})"
    subprocess.run([sys.executable, "-c", hook], cwd=ROOT, check=True)
    (made,) = folder.iterdir()
    return made


def test_a_wheel_needs_no_compiler_and_names_what_conflicts_with_it(environment, tmp_path):
    environment.path = ""
    environment.install_and_train(built("wheel", tmp_path, {"build-dir": "build/release"}))
    series = ".".join(torch.__version__.split(".")[:2])
    (metadata,) = environment.packages.glob("markstep-*/METADATA")
    assert f"Requires-Dist: torch=={series}.*" in metadata.read_text()

    rival = environment.packages / "torch_xla-2.9.0.dist-info"
    rival.mkdir()
    (rival / "METADATA").write_text("Metadata-Version: 2.1\nName: torch_xla\nVersion: 2.9.0\n")
    printed = environment.run("python", "-c", "import torch_xla", succeeds=False)
    assert "PyTorch/XLA 2.9.0 is installed beside markstep" in printed
    shutil.rmtree(rival)

    (environment.packages / "markstep/torch_version.txt").write_text("2.10.0")
    printed = environment.run("python", "-c", "import torch_xla", succeeds=False)
    assert "markstep was built for PyTorch 2.10.0" in printed


def test_an_sdist(environment, tmp_path):
    environment.install_and_train(built("sdist", tmp_path))


def test_a_git_repository(environment):
    environment.install_and_train(f"git+{ROOT.as_uri()}")
