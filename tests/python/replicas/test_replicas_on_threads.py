"""Runs the cases that need several devices in a process of their own.

The number of devices is fixed once one is used.
"""

from pathlib import Path

from subprocesses import run_python

TESTS = Path(__file__).parents[1]


def test_with_four_devices():
    selection = [
        "replicas/replica_cases.py",
        "programs/test_classic_trainer_programs.py"
        "::test_data_parallel_equals_one_model_on_the_joined_batch",
        "programs/test_early_api_program.py::test_data_parallel_resnet_with_timed_parts",
    ]
    tests = [f"{TESTS}/{name}" for name in selection]
    run_python("-m", "pytest", "-q", *tests, CPU_NUM_DEVICES="4")
