"""Captures of this process: what they hold, and their files."""

import multiprocessing
import os
import threading

import pytest
import torch
from captured import AWKWARD_NAME, capturing, line_of, of_kind, read_xspace
from torch import nn

import torch_xla
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl
from markstep._profiler import event_log
from markstep._runtime.native import engine


def here(mark):
    return line_of(__file__, mark)


def test_a_kernel_carries_its_scopes_and_line_backward_too(device, tmp_path):
    first, second = nn.Linear(32, 48).to(device), nn.Linear(48, 8).to(device)
    torch_xla.sync(wait=True)  # What an earlier test left pending would be captured too.
    with capturing(tmp_path) as events, xp.StepTrace("step", step_num=7):
        with xp.Trace("encoder"):
            hidden = first(torch.randn(16, 32).to(device)).relu()  # encodes
        loss = xp.trace_me("head")(second)(hidden).square().sum()
        with xp.Trace("gradients"):
            loss.backward()
    products = [event for event in of_kind(events, "kernel") if event.get("flops")]
    assert {event["scope"] for event in products} == {
        "step/encoder",
        "step/head",
        "step/head/backward",
        "step/encoder/backward",
    }
    for event in products:
        if "encoder" in event["scope"]:
            assert (event["source"], event["flops"]) == (here("encodes"), 2 * 16 * 32 * 48)
    assert [event["detail"] for event in of_kind(events, "step")] == ["step_num=7"]
    assert {"scope", "record", "compile", "sync", "run"} <= {event["kind"] for event in events}


def test_backward_ops_of_an_unseen_forward_pass_take_no_other_ops_scope(device, tmp_path):
    first, second = nn.Linear(32, 48).to(device), nn.Linear(48, 8).to(device)
    hidden = first(torch.randn(16, 32).to(device))
    with capturing(tmp_path) as events, xp.StepTrace("step"):
        xp.trace_me("head")(second)(hidden).square().sum().backward()
    products = [each for each in of_kind(events, "kernel") if each.get("flops") == 2 * 16 * 32 * 48]
    assert [event.get("scope") for event in products] == [None, "step"]


def test_a_read_of_pending_work_is_an_event_however_short(device, tmp_path):
    x = torch.ones(2).to(device)
    with capturing(tmp_path) as events:
        sums = [x.sum().item() for _ in range(20)]  # reads
    assert sums == [2] * 20
    assert [event["source"] for event in of_kind(events, "read")] == [here("reads")] * 20


def grows(x, step):
    return x[: 7 + step].clone().cpu().to(x.device).tanh()  # shape


def branches(x, step):
    x = x.sigmoid().neg()
    return x.exp() if step else x.log()  # ops


@pytest.mark.parametrize(
    ("function", "what", "words"),
    [(grows, "shape", ["[8,13]", "[7,13]"]), (branches, "ops", ["exp", "log"])],
)
def test_a_recompile_says_what_differed_and_where(device, tmp_path, function, what, words):
    x = torch.rand(9, 13).to(device)
    torch_xla.sync()
    kept = [function(x, 0)]
    torch_xla.sync()
    with capturing(tmp_path) as events:
        kept.append(function(x, 1))
        torch_xla.sync()
    last = of_kind(events, "compile")[-1]
    assert (last["name"], last["source"]) == (f"compile ({what})", here(what))
    assert last["detail"].index(words[0]) < last["detail"].index(words[1])


def test_a_loaders_wait_is_an_event(device, tmp_path):
    with capturing(tmp_path) as events:
        loader = iter(pl.MpDeviceLoader([torch.ones(2)], device))
        assert next(loader).device == device  # waits
        assert list(loader) == []
    assert of_kind(events, "loader wait")[0]["source"] == here("waits")


def test_both_files_hold_the_same_events_and_names_stay_text(device, tmp_path):
    unprintable = xp.Trace("lone \ud800 surrogate, \0 and\nnewline")
    with capturing(tmp_path) as events, xp.StepTrace(AWKWARD_NAME, step_num=0), unprintable:
        kept = torch.ones(3, device=device) * 2
    assert kept.tolist() == [2, 2, 2]
    host = read_xspace(tmp_path).planes[0]
    names = {entry.key: entry.value.name for entry in host.event_metadata}
    stored = [event for line in host.lines for event in line.events]
    assert [(names[each.metadata_id], each.duration_ps) for each in stored] == [
        (event["name"], round(1e6 * event["dur"])) for event in events
    ]
    assert {AWKWARD_NAME, "lone \\ud800 surrogate, \0 and\nnewline"} <= set(names.values())
    assert "step_num" in {entry.value.name for entry in host.stat_metadata}


def test_scopes_that_cross_get_tracks_of_their_own(tmp_path):
    before, first, second = xp.Trace("before"), xp.Trace("first"), xp.Trace("second")
    before.__enter__()
    with capturing(tmp_path) as events:
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        ender = threading.Thread(target=before.__exit__, args=(None, None, None))
        ender.start()
        ender.join()
        second.__exit__(None, None, None)
    by_name = {event["name"]: event for event in events}
    assert by_name["first"]["tid"] != by_name["second"]["tid"]
    assert by_name["before"]["ts"] == 0


def test_a_full_capture_drops_events_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(event_log, "MOST_BYTES", 20_000)
    xp.start_trace(tmp_path)
    for _ in range(1000):
        with xp.Trace("many"):
            pass
    with pytest.warns(UserWarning, match="capture was full"):
        xp.stop_trace()
    space = read_xspace(tmp_path)
    kept = len(space.planes[0].lines[0].events)
    assert 0 < kept < 100
    assert f"last {1000 - kept} events" in space.warnings[0]


def test_captures_in_one_second_overwrite_nothing(tmp_path):
    for _ in range(3):
        xp.start_trace(tmp_path)
        xp.stop_trace()
    assert len(list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))) == 3


def test_misuse_raises_at_once(tmp_path):
    with pytest.raises(RuntimeError, match="No profile started"):
        xp.stop_trace()
    with capturing(tmp_path), pytest.raises(RuntimeError, match="Only one profile may be run"):
        xp.start_trace(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        xp.start_trace(tmp_path / "file")
    with pytest.raises(ValueError, match="local folders"):
        xp.start_trace("gs://bucket/logs")
    assert not engine.is_capturing()


def test_a_forked_child_is_not_in_its_parents_capture(tmp_path):
    def capture_in_child():
        was_capturing = engine.is_capturing()
        with capturing(tmp_path / "child") as events, xp.Trace("child"):
            pass
        os._exit(was_capturing or [event["name"] for event in events] != ["child"])

    with capturing(tmp_path / "parent"):
        with xp.Trace("parent"):
            child = multiprocessing.get_context("fork").Process(target=capture_in_child)
        child.start()
        child.join()
    assert child.exitcode == 0


def test_kernels_show_in_pytorchs_profiler(device):
    x = torch.randn(24, 24).to(device)
    with torch.profiler.profile() as profile, xp.StepTrace("step"):
        kept = x @ x
    assert any(event.name.startswith("xla::matmul [24,24]") for event in profile.events())
    torch.testing.assert_close(kept.cpu(), x.cpu() @ x.cpu())


def test_a_scope_does_not_split_a_compiled_function():
    def double(x):
        with xp.Trace("inner"):
            return 2 * x

    compiled = torch.compile(double, backend="eager", fullgraph=True)
    assert compiled(torch.ones(3)).tolist() == [2, 2, 2]
