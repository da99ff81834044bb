import pytest
from random_networks import check_network
from random_programs import check_seed, check_seed_at_other_sizes, shrunk

BATCH = 100
SWITCHED_OFF = ["simplify", "unalias", "layout", "fuse", "schedule", "memory"]
# These act only on values larger than a random program's.
SWITCHED_OFF_FOR_NETS = ["fold", "pair", "recompute", "join"]


def batches(quick, total):
    return [
        pytest.param(first, marks=[pytest.mark.full] if first >= quick else [])
        for first in range(0, total, BATCH)
    ]


def check_batch(first, check=check_seed, count=BATCH):
    reports = [report for seed in range(first, first + count) if (report := check(seed))]
    assert not reports, "\n\n".join(reports)


@pytest.mark.parametrize("first", batches(quick=600, total=20_000))
def test_programs_agree_with_eager(first):
    check_batch(first)


@pytest.mark.parametrize("first", batches(quick=100, total=1_000))
@pytest.mark.parametrize("skipped", SWITCHED_OFF)
def test_programs_agree_with_a_pass_off(monkeypatch, skipped, first):
    monkeypatch.setenv("MARKSTEP_SKIP", skipped)
    check_batch(first)


@pytest.mark.parametrize("first", batches(quick=100, total=1_000))
def test_networks_agree_with_eager(first):
    check_batch(first, check_network)


@pytest.mark.parametrize("skipped", SWITCHED_OFF + SWITCHED_OFF_FOR_NETS)
def test_networks_agree_with_a_pass_off(monkeypatch, skipped):
    monkeypatch.setenv("MARKSTEP_SKIP", skipped)
    check_batch(0, check_network, count=20)


@pytest.mark.parametrize("first", batches(quick=100, total=2_000))
def test_programs_agree_at_other_sizes(first):
    check_batch(first, check_seed_at_other_sizes)


def test_shrinking_keeps_only_the_lines_that_matter():
    def fails(lines):
        scope = {}
        exec("\n".join(lines), scope)
        return scope.get("d") == 3

    assert shrunk(["a = 1", "b = 2", "c = a + 1", "d = c + 1", "e = b"], fails) == [
        "a = 1",
        "c = a + 1",
        "d = c + 1",
    ]
