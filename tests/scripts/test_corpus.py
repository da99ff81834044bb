"""Each plain script ends under `markstep run` as it does in plain PyTorch.

The metric may differ from the plain run of the same seed by at most the spread between seeds: the
greatest of the plain script's metrics over 20 seeds, less the least. If the metric is normally
distributed, and a run is as different as one with another seed, one in a hundred misses that.
The spread only grows with more seeds, so we stop once it is wide enough, on average after four.
"""

import re

import pytest
from script_runs import SCRIPTS, cached_plain_run, run

SEEDS = 20
# These end badly on purpose, after training.
STATUSES = {"tabular_early_stopping": 3, "forecast_compiled": 1}


def is_within_spread(metric, metrics_by_seed):
    seen = []
    for each in metrics_by_seed:
        seen.append(each)
        if abs(metric - seen[0]) <= max(seen) - min(seen):
            return True
    return False


def last_traceback(outcome):
    """The uncaught exception's frames and message, without what follows them."""
    pattern = r"^Traceback \(most recent call last\):\n(?: .*\n)+.*"
    found = re.findall(pattern, outcome.errors, re.MULTILINE)
    # The libraries' frames may differ, since markstep wraps some of their functions.
    return found and (found[-1].splitlines()[:3], found[-1].splitlines()[-1])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_ends_as_in_plain_pytorch(script):
    plain = cached_plain_run(script)
    assert plain.status == STATUSES.get(script.stem, 0), plain.errors
    ours = run(script, with_markstep=True)
    print(f"{ours.metric} against {plain.metric}; {ours.summary}")
    assert ours.status == plain.status, ours.errors
    assert ours.summary, "`markstep run` did not say what ran where"
    if plain.status != 0:
        assert last_traceback(ours) == last_traceback(plain)
    assert ours.files == plain.files
    plain_metrics = (cached_plain_run(script, seed).metric for seed in range(SEEDS))
    assert is_within_spread(ours.metric, plain_metrics), f"{ours.metric} against {plain.metric}"


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_has_never_heard_of_us(script):
    assert not re.search(r"markstep|xla\b", script.read_text(), re.IGNORECASE)


@pytest.mark.parametrize(
    ("metric", "expected"), [(5, True), (2, True), (8, True), (8.1, False), (float("nan"), False)]
)
def test_the_spread_is_measured_from_the_same_seed(metric, expected):
    assert is_within_spread(metric, [5, 6, 3]) == expected
