"""Every Core ATen operator is lowered for each dtype that it takes, and exports to StableHLO.

`pjrt/test_on_plugin.py` runs a share of these on the other back end, and `make test-pjrt` all.
"""

import os

import pytest
from core_calls import CORE_OPS, calls_of
from core_ops import describe, problems_of

# How many calls are taken in float32, and in each other dtype.
QUICK, FULL = (4, 1), (40, 8)
# A plugin's compile time follows the count of calls.
QUICK_ON_PLUGIN, FULL_ON_PLUGIN = (1, 1), (12, 2)
ON_PLUGIN = os.environ.get("MARKSTEP_BACKEND") == "pjrt"
QUICK_SHARE_ON_PLUGIN = 12
OPS = [
    pytest.param(
        name, marks=[pytest.mark.full] if ON_PLUGIN and index % QUICK_SHARE_ON_PLUGIN else []
    )
    for index, name in enumerate(CORE_OPS)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OPS)
def test_is_lowered_and_exports(name, pytestconfig):
    quick, full = (QUICK_ON_PLUGIN, FULL_ON_PLUGIN) if ON_PLUGIN else (QUICK, FULL)
    calls = calls_of(name, *(full if pytestconfig.getoption("--full") else quick))
    assert calls, "no sample reaches this operator; add it to a table in core_calls.py"
    for call, error in problems_of(name, calls, exports=not ON_PLUGIN):
        error.add_note(f"{name}{describe(call)}")
        raise error
