"""Runs every script in `examples/` at a small size."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL_RESNET = "--model resnet18 --batch_size 4 --img_dim 32"

pytest.importorskip("torchvision")


@pytest.fixture
def run(monkeypatch, capsys):
    def output_of(command_line, *more):
        script, *flags = command_line.split()
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [script, *flags, *map(str, more)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern.replace("#", r"([\d.]+)"), text)]


def test_resnet_base(run):
    (loss,) = numbers("loss #", run(f"train_resnet_base.py {SMALL_RESNET} --num_steps 2"))
    assert loss == pytest.approx(np.log(1000), abs=0.1)


def test_resnet_benchmark(run):
    output = run(f"train_resnet_benchmark.py {SMALL_RESNET} --num_steps 2")
    pairs = zip(numbers("tracing #", output), numbers("end to end #", output), strict=True)
    assert [tracing <= whole for tracing, whole in pairs] == [True, True]


@pytest.mark.parametrize("style", ["single_device", "data_parallel"])
@pytest.mark.parametrize("task", ["mnist", "cifar", "imagenet"])
def test_trainer_lowers_the_loss(run, tmp_path, style, task):
    flags = f"{SMALL_RESNET} --fake_steps 4 --num_epochs 1 --log_steps 1 --lr 0.002 --metrics_debug"
    output = run(f"train_{style}.py {task} {flags} --save", tmp_path / "weights.pt")
    losses = numbers("Loss=#", output)
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert len(numbers("Accuracy=#", output)) == 1
    assert "Metric: ExecuteTime" in output
    assert all(tensor.is_cpu for tensor in torch.load(tmp_path / "weights.pt").values())


def test_trainer_reads_an_image_folder(run, tmp_path):
    from PIL import Image

    for split in ("train", "val"):
        for colour in ("red", "blue"):
            (tmp_path / split / colour).mkdir(parents=True)
            for number in range(2):
                Image.new("RGB", (40, 36), colour).save(tmp_path / split / colour / f"{number}.png")
    flags = f"{SMALL_RESNET} --num_epochs 1 --datadir"
    output = run(f"train_single_device.py imagenet {flags}", tmp_path)
    assert (len(numbers("Loss=#", output)), len(numbers("Accuracy=#", output))) == (1, 1)


def test_timm_with_mixup_and_a_moving_average(run):
    pytest.importorskip("timm")
    accuracies = numbers("accuracy #", run("train_timm.py --model test_resnet --img_dim 16"))
    assert [accuracy > 80 for accuracy in accuracies] == [True, True]


def test_changing_batch_size(run):
    output = run("changing_batch_size.py --num_steps 8")
    first_loss, second_loss = numbers("loss #", output)
    assert second_loss < first_loss
    assert numbers("# compiles", output)[1] <= 1


def test_op_benchmarks(run, monkeypatch):
    monkeypatch.setenv("BENCH_SIZE", "16")
    monkeypatch.setenv("BENCH_TEST_TIME", "0")
    assert len(numbers(r"\d +#\n", run("op_benchmarks.py"))) == 6


def test_scheduler_warms_up_and_then_divides(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from schedulers import wrap_optimizer_with_scheduler

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.9)
    assert wrap_optimizer_with_scheduler(optimizer) is None
    kind = "WarmupAndExponentialDecayScheduler"
    scheduler = wrap_optimizer_with_scheduler(optimizer, kind, 3, 2, num_steps_per_epoch=10)
    rates = []
    for _ in range(41):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    rise = [step / 10 for step in range(1, 10)]
    assert rates == pytest.approx(rise + [0.9] * 11 + [0.3] * 20 + [0.1])


def test_plain_pytorch(run):
    output = run("plain_pytorch.py --images 8 --epochs 2")
    first_loss, second_loss = numbers("loss #", output)
    assert second_loss < first_loss
    assert len(numbers("trained in # s", output)) == 1
