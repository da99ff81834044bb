"""`markstep run` gives the script the process that `python` would."""

import signal
import subprocess
import sys

import pytest

from subprocesses import run_python

DESCRIBE = """
import os, sys
heavy = sorted(sys.modules.keys() & {"torch", "numpy", "markstep._engine", "markstep._cli"})
print(__name__, sys.argv, sys.path[0], sys.stdin.read(), sys.stdout.write_through, heavy)
if "raise" in sys.argv:
    raise KeyError("lost")
if "kill" in sys.argv:
    os.kill(os.getpid(), 15)
sys.exit(7)
"""

# Stands in for PyTorch, which takes seconds to import.
SET_UP_FIRST = """
import os, sys, markstep._run.imports
os.environ["SETTING"] = "early"
markstep._run.imports.when_imported("library", lambda: print(sys.modules["library"].seen))
import importlib.util
assert importlib.util.find_spec("library") and "library" not in sys.modules
import library
print(type(library.__loader__).__name__, library.__spec__.loader is library.__loader__)
"""


def outcome(words, folder):
    done = subprocess.run(
        [sys.executable, "-u", *words],
        cwd=folder,
        input="typed",
        capture_output=True,
        text=True,
        check=False,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("folder/script.py -h -- -m --version", 7),
        ("-- folder/script.py -- raise", 1),
        ("folder/script.py kill", -signal.SIGTERM),
        ("-m folder.script -h -- x -m y", 7),
        ("missing.py", 2),
    ],
)
def test_the_process_is_the_scripts_own(tmp_path, words, status):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/script.py").write_text(DESCRIBE)
    plain = outcome(words.split(), tmp_path)
    assert plain[0] == status
    assert outcome(["-m", "markstep", "run", *words.split()], tmp_path) == plain


def test_a_script_must_be_named(tmp_path):
    said = "markstep run: name a script, or a module after -m\n"
    assert outcome(["-m", "markstep", "run"], tmp_path) == (1, "", said)


def test_hooks_wait_for_the_import(tmp_path):
    (tmp_path / "library.py").write_text("import os; seen = os.environ['SETTING']")
    assert run_python("-c", SET_UP_FIRST, cwd=tmp_path).stdout == "early\nSourceFileLoader True\n"
