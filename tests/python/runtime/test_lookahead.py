"""A read of the loss runs the backward pass ahead, and a wrong forecast does no harm."""

import json

import lookahead_cases
import pytest

from subprocesses import run_python


@pytest.fixture(scope="module")
def failures():
    devices = str(len(lookahead_cases.HABITS))
    return json.loads(run_python(lookahead_cases.__file__, CPU_NUM_DEVICES=devices).stdout)


@pytest.mark.parametrize("habit", lookahead_cases.HABITS)
def test_a_script_that(failures, habit):
    assert failures[habit] is None, failures[habit]
