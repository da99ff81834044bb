"""Every Core ATen operator is lowered for each dtype that it takes, and exports to StableHLO.

`pjrt/test_on_plugin.py` runs this file on the other back end.
"""

import os

import pytest
from core_calls import CORE_OPS, calls_of
from core_ops import describe, problems_of

# How many calls are taken in float32, and in each other dtype.
QUICK, FULL = (6, 1), (40, 8)
# A plugin's compile time follows the count of calls.
QUICK_ON_PLUGIN, FULL_ON_PLUGIN = (1, 1), (12, 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CORE_OPS)
def test_is_lowered_and_exports(name, pytestconfig):
    on_plugin = os.environ.get("MARKSTEP_BACKEND") == "pjrt"
    quick, full = (QUICK_ON_PLUGIN, FULL_ON_PLUGIN) if on_plugin else (QUICK, FULL)
    calls = calls_of(name, *(full if pytestconfig.getoption("--full") else quick))
    assert calls, "no sample reaches this operator; add it to a table in core_calls.py"
    for call, error in problems_of(name, calls, exports=not on_plugin):
        error.add_note(f"{name}{describe(call)}")
        raise error
