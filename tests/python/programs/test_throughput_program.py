"""A loop that measures itself with `markstep.Throughput`."""

import io
import json
from concurrent.futures import Future

import pytest
import torch

import markstep
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from markstep._runtime import completion


def records_of(text):
    assert all(line.startswith("DLLL {") for line in text.splitlines())
    return [json.loads(line.removeprefix("DLLL ")) for line in text.splitlines()]


@pytest.fixture
def finish_times(monkeypatch):
    """Stands in for the device: the test decides when each step is done."""
    futures = []
    monkeypatch.setattr(
        completion, "submit_and_watch", lambda _: futures.append(Future()) or futures[-1]
    )
    return futures


@pytest.mark.parametrize("mode", ["train", "validation"])
def test_loop_stops_and_logs(tmp_path, mode):
    meter = markstep.Throughput(warmup_steps=2, steps=3, mode=mode, log=tmp_path / "log.json")
    total = torch.zeros(()).to("xla")
    met.clear_all()
    while not meter.done:
        total += 1
        meter.step(8)
        torch_xla.sync()
    result = meter.finish()
    assert met.metric_data("ExecuteTime")[0] <= 6, "a step must stay one graph"
    assert total.item() == 5
    *steps, last = records_of((tmp_path / "log.json").read_text())
    assert [(record["step"], *record["data"]) for record in steps] == [
        ([1, number], "batch_samplesps") for number in (3, 4, 5)
    ]
    assert list(last) == ["timestamp", "datetime", "elapsedtime", "type", "step", "data"]
    assert (last["type"], last["step"], last["data"]) == ("LOG", [], result)
    assert result[f"{mode}_throughput"] == pytest.approx(8 / result[f"{mode}_latency_mean"])


def test_figures_follow_from_finish_times_and_no_step_waits(finish_times):
    log = io.StringIO()
    meter = markstep.Throughput(warmup_steps=1, log=log)
    for samples in (99, 10, 10, 40):
        meter.step(samples)  # Returns although nothing has finished.
    for future, seconds in zip(finish_times, (0, 50, 51, 53, 56), strict=True):
        future.set_result(seconds)
    result = meter.finish()
    assert result == meter.finish()
    rates = [record["data"].get("batch_samplesps") for record in records_of(log.getvalue())]
    assert rates == pytest.approx([10, 5, 40 / 3, None])
    assert (result["train_throughput"], result["train_latency_50"]) == (10, 2)
    assert result["train_latency_90"] == pytest.approx(2.8)


def test_time_covers_the_work_and_not_just_its_recording():
    matrix = torch.eye(384).to("xla")
    torch_xla.sync(wait=True)
    meter = markstep.Throughput(warmup_steps=0)
    xm.wait_device_ops()
    met.clear_all()
    for _ in range(40):
        matrix = matrix @ matrix
    meter.step(1)
    latency = meter.finish()["train_latency_mean"]
    xm.wait_device_ops()
    assert latency > 0.5 * met.metric_data("ExecuteTime")[1] / 1e9


def test_failed_step_is_raised():
    meter = markstep.Throughput(warmup_steps=0)
    logits, bad_label = torch.ones(1, 2).to("xla"), torch.tensor([5]).to("xla") * 1
    failing = torch.nn.functional.cross_entropy(logits, bad_label)
    with pytest.raises(IndexError):  # noqa: PT012  Either call may be the one to learn of it.
        meter.step(failing.numel())
        meter.finish()


def test_loop_that_ends_in_the_warm_up_is_told():
    meter = markstep.Throughput(warmup_steps=3)
    meter.step(1)
    with pytest.raises(RuntimeError, match="no step was measured"):
        meter.finish()


@pytest.mark.parametrize("options", [{"warmup_steps": -1}, {"steps": 0}, {"mode": "test"}])
def test_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        markstep.Throughput(**options)
