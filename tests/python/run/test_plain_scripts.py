"""Plain scripts give the same results under `markstep run`. The cases share one process."""

import ast
import json
from pathlib import Path

import pytest

from subprocesses import run_python

CASES = Path(__file__).with_name("plain_cases.py")
NAMES = [
    node.name
    for node in ast.parse(CASES.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.decorator_list
]


@pytest.fixture(scope="module")
def done():
    return run_python("-m", "markstep", "run", CASES, PJRT_DEVICE="")


@pytest.mark.parametrize("name", NAMES)
def test_case(done, name):
    failure = json.loads(done.stdout)[name]
    assert failure is None, failure


def test_one_summary_follows_the_script(done):
    said = [line for line in done.stderr.splitlines() if line.startswith("markstep: ")]
    assert len(said) == len(set(said))
    assert any("ran on the device" in line for line in said)
    assert done.stderr.endswith(f"{said[-1]}\n")
