"""Host and device tensors in one call, with one state of autocast and of random numbers."""

import json
from pathlib import Path

import mixed_cases
import mixed_process
import pytest

from subprocesses import run_python

NAMES = [
    name
    for name in (*vars(mixed_cases), *vars(mixed_process))
    if name.startswith(("case_", "check_"))
]


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run_python(Path(mixed_process.__file__)).stdout)


@pytest.mark.parametrize("name", NAMES)
def test_acts_as_plain_pytorch(outcomes, name):
    if outcomes[name]:
        pytest.fail(outcomes[name], pytrace=False)


@pytest.mark.full
def test_op_db():
    assert run_python(Path(__file__).with_name("mixed_op_db.py")).stdout == ""
