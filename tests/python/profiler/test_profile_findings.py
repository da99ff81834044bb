"""What a profile calls a step, a recompile, and the reason for a fallback."""

import json
from pathlib import Path

import pytest
import torch
from captured import capturing, of_kind

from markstep._profiler.events import Event
from markstep._profiler.tally import Tally
from subprocesses import run_python

KINDS = {"s": "sync", "r": "read", "b": "backward"}


def report_of(run):
    """In `run`, a capital is an optimizer's step. Each `s` and `r` submits what came before it."""
    tally, recorded_from = Tally(), 0

    def add(kind, start, end, detail=""):
        tally.take([Event(kind, kind, 1, start, end - start, "", "", "", detail, 0, 0, 0)], {}, 0)

    for index, letter in enumerate(run.replace(" ", "")):
        now = 12 * index + 12
        if letter in "sr":
            add("record", recorded_from, now - 3)
            add("compile", now - 3, now - 1)
            add(KINDS[letter], now - 4, now)
            recorded_from = now
        else:
            add(KINDS.get(letter, "update"), now, now, letter)
    return tally.report()


@pytest.mark.parametrize(
    ("run", "steps"),
    [
        pytest.param("ss bs bs As s bs bs As s bs bs As sss", 3, id="many syncs in a step"),
        pytest.param("rrr bA r bA rrr bA r bA", 4, id="no sync"),
        pytest.param("bA bA bA r", 3, id="steps in one graph"),
        pytest.param("bsA bsA", 2, id="an update that is never submitted"),
        pytest.param("bA bA", 2, id="on the host"),
        pytest.param("bDs bGs bDs bGs bDs bGs", 3, id="optimizers in turn"),
        pytest.param("bDs bDs bGs bDs bDs bGs", 4, id="one optimizer more often"),
        pytest.param("bABs bABs", 2, id="two optimizers of one model"),
        pytest.param("bAs bAs bBs bBs bCs", 5, id="optimizers in phases"),
        pytest.param("s bbs bbs s", 2, id="updates by hand"),
        pytest.param("br br br", 3, id="updates by hand with no sync"),
        pytest.param("s rs s", 3, id="no training"),
    ],
)
def test_training_steps_are_counted(run, steps):
    assert len(report_of(run)["steps"]) == steps


def test_a_step_includes_the_submission_of_its_update():
    report = report_of("s bAs bAr s")
    # The start, then recording, compiling, running, waiting for data and the rest.
    assert report["steps"] == [[0, 42, 4, 2, 0, 0], [48, 33, 2, 1, 0, 0]]
    assert report["after_steps"] == [9, 2, 1, 0, 0]
    assert [each["step"] for each in report["compiles"]] == [1, 1, 2, 3]


def test_only_code_that_was_compiled_before_is_a_recompile(tmp_path):
    # A graph is compared with all that its process has compiled, so this needs a new process.
    done = run_python(Path(__file__).with_name("varied_graphs.py"), tmp_path)
    expected, names = json.loads(done.stdout)
    assert names == expected


@torch.library.custom_op("profile_findings::double", mutates_args=(), device_types="cpu")
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x.cummax(0), "it has no lowering"),
        (
            lambda x: x.to(torch.float8_e4m3fn),
            "its lowering does not take (Float8_e4m3fn[3,4], f32[3,4])",
        ),
        (lambda x: x.nonzero(), "its result's shape depends on values"),
        (lambda x: x[x > 0], "a mask decides its result's shape"),
        (lambda x: x.equal(x + 1), "it returns a value to Python"),
        (double, "it is a custom op"),
    ],
)
def test_a_fallback_says_why(device, tmp_path, call, reason):
    x = torch.randn(3, 4).to(device)
    with capturing(tmp_path) as events:
        call(x)
    assert [event["detail"] for event in of_kind(events, "fallback")] == [reason]
