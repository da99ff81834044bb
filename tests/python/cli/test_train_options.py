"""What the flags of `markstep train` do."""

import json
import re
import sys

import numpy as np
import pytest
import torch

from markstep._cli import _make_parser, main
from markstep._cli.train.flags import to_settings
from markstep._train.schedule import learning_rate

QUICK = "--epochs 1 --batch-size 128"


@pytest.fixture
def train(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns its standard output."""
    monkeypatch.chdir(tmp_path)

    def output_of(flags):
        status = main(["train", *flags.split()])
        output = capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return output_of


@pytest.fixture
def saved(train, tmp_path):
    def checkpoint_of(flags):
        (tmp_path / "run.pt").unlink(missing_ok=True)
        train(f"{flags} --checkpoint run.pt")
        return torch.load(tmp_path / "run.pt", weights_only=True)

    return checkpoint_of


@pytest.fixture
def photos(tmp_path):
    image = pytest.importorskip("PIL.Image")
    noise = np.random.default_rng(0).integers(100, size=(2, 10, 40, 50, 3), dtype=np.uint8)
    for channel, name in enumerate(("red", "green")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        noise[channel, ..., channel] += 150
        for number, pixels in enumerate(noise[channel]):
            image.fromarray(pixels).save(tmp_path / "photos" / name / f"{number}.jpg")
    return "--data photos --image-size 32 --batch-size 8"


def settings_of(flags):
    return to_settings(_make_parser().parse_args(["train", *flags.split()]))


def test_spellings_of_the_pytorch_xla_trainers_mean_the_same():
    theirs = "--batch_size 3 --num_epochs 4 --datadir d --fake_data --num_cores 2 --log_steps 5"
    ours = "--batch-size 3 --epochs 4 --data d --fake-data --replicas 2 --log-steps 5"
    theirs += " --num_workers 6 --test_set_batch_size 7 --metrics_debug"
    ours += " --workers 6 --test-batch-size 7 --metrics-debug"
    assert settings_of(theirs) == settings_of(ours)
    assert (settings_of(ours).batch_size, settings_of(ours).replicas) == (3, 2)


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ("--schedule constant --warmup-epochs 2", [0.25, 0.5, 0.75, 1, 1, 1]),
        ("--schedule cosine --warmup-epochs 1.5", [1 / 3, 2 / 3, 1, 1, 0.75, 0.25]),
        ("--schedule step --decay-epochs 1 --decay-divisor 2", [1, 1, 0.5, 0.5, 0.25, 0.25]),
    ],
)
def test_schedule(flags, rates):
    settings = settings_of(f"--epochs 3 --lr 1 {flags}")
    assert [learning_rate(settings, 2, step) for step in range(6)] == pytest.approx(rates)


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer sgd --label-smoothing 0.2 --ema 0.9",
        "--optimizer adam --weight-decay 0.01",
        "--optimizer adamw",
        "--optimizer rmsprop --momentum 0.5",
    ],
)
def test_device_trains_as_plain_pytorch_does(saved, flags):
    lazy, eager = (saved(f"--epochs 1 --batch-size 400 {flags} --replicas {n}") for n in (1, 0))
    torch.testing.assert_close(lazy["history"], eager["history"], rtol=0.02, atol=0)
    assert lazy["history"]["train/loss"][-1][1] < 2.3


def test_options_change_the_result(saved):
    options = ["", "--label-smoothing 0.2", "--bf16", "--seed 1", "--momentum 0"]
    histories = [saved(f"{QUICK} {flags}")["history"] for flags in options]
    assert len({history["train/loss"][-1] for history in histories}) == len(options)
    assert all(history["test/top5"][-1][1] > 70 for history in histories)


def test_moving_average_trails_the_model_and_is_tested(saved):
    run = saved("--epochs 2 --ema 0.99")
    assert not torch.equal(run["ema"]["0.weight"], run["model"]["0.weight"])
    assert 90 < run["history"]["test/ema_top1"][-1][1] <= run["history"]["test/ema_top5"][-1][1]


def test_logdir_and_metrics(train, tmp_path):
    pytest.importorskip("matplotlib")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    output = train(f"{QUICK} --log-steps 4 --logdir logs --metrics-debug")
    assert "Metric: ExecuteTime" in output
    summary = events.EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [event.step for event in summary.Scalars("train/loss")] == [4, 8, 11]
    assert f"top-5 {summary.Scalars('test/top5')[0].value:.2f}%" in output
    assert (tmp_path / "logs/curves.png").read_bytes().startswith(b"\x89PNG")


def test_benchmark_writes_dllogger_records(train):
    output = train("--fake-data --batch-size 4 --benchmark --benchmark-steps 30")
    data = [json.loads(line.removeprefix("DLLL "))["data"] for line in output.splitlines()]
    first_keys = [next(iter(record)) for record in data]
    steps = ["batch_samplesps"] * 30
    assert first_keys == [*steps, "train_throughput", *steps, "validation_throughput"]


def test_timm_model_learns_an_image_folder_alike_with_any_workers(saved, photos):
    pytest.importorskip("timm")
    flags = f"{photos} --model timm/test_resnet --epochs 8 --optimizer adam --lr 0.005"
    alone, helped = (saved(f"{flags} --workers {count}") for count in (0, 3))
    torch.testing.assert_close(alone["model"], helped["model"], rtol=0, atol=0)
    assert (alone["classes"], alone["history"]["test/top1"][-1][1]) == (["green", "red"], 100)


@pytest.mark.parametrize(
    ("name", "head"), [("squeezenet1_1", "classifier.1.bias"), ("shufflenet_v2_x0_5", "fc.bias")]
)
def test_pretrained_torchvision_model_gets_a_new_head(saved, photos, monkeypatch, name, head):
    models = pytest.importorskip("torchvision.models")
    weights = models.get_model(name).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    run = saved(f"{photos} --model {name} --pretrained --epochs 1 --lr 1e-12")
    first = next(iter(weights))
    torch.testing.assert_close(run["model"][first], weights[first])
    assert (run["model"][head].shape, run["mean"]) == ((2,), [0.485, 0.456, 0.406])


def test_idx_images_are_scaled_for_a_library_model(saved, tmp_path):
    pytest.importorskip("timm")
    for split in ("train", "t10k"):
        header = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 3])
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(header + bytes(range(18)))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 0, 1]))
    run = saved("--model test_resnet --data . --epochs 1")
    assert (run["run"]["image_size"], len(run["mean"]), run["classes"]) == (32, 3, ["0", "1"])


@pytest.mark.parametrize(
    ("flags", "hidden", "cause"),
    [
        ("--model resnet81 --fake-data", None, "unknown model 'resnet81'"),
        ("--model test_resnet --fake-data", "timm", "pip install .*timm"),
        ("--logdir logs", "tensorboard", "--logdir needs tensorboard: pip install tensorboard"),
        ("--pretrained", None, "digits has no pretrained weights"),
        ("--model mnist --fake-data --image-size 9", None, "try --image-size 28"),
        ("--resume", None, "--resume needs --checkpoint"),
        ("--benchmark --checkpoint run.pt", None, "--benchmark saves nothing"),
        ("--checkpoint .", None, "must name a regular file"),
        ("--replicas 1000", None, "cannot start 1000 replicas"),
    ],
)
def test_what_cannot_work_gets_one_line(capsys, monkeypatch, tmp_path, flags, hidden, cause):
    monkeypatch.chdir(tmp_path)
    torch.ones(1).to("xla")  # Fixes the device count, which the command would otherwise raise.
    if hidden:
        monkeypatch.setitem(sys.modules, hidden, None)
    assert main(["train", *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(cause, line), line
