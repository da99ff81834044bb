"""`markstep bench`. These check what it runs and prints, never how fast anything is."""

import pytest

from markstep._bench import workloads
from markstep._bench.comparison import Outcome
from markstep._bench.protocol import Compilation, Engine, Measurement, Ready
from markstep._cli import main
from markstep._cli.bench import format_report
from markstep._models import vision
from markstep._support.errors import CommandError
from subprocesses import run_python

needs_torchvision = pytest.mark.skipif(not vision.is_installed(), reason="needs torchvision")


def test_image_model_runs_on_three_engines(capsys):
    assert main(["bench", "mnist", "--batch-size", "4", "--seconds", "0.01"]) == 0
    title, _, *rows, compiles, verdict = capsys.readouterr().out.splitlines()
    assert title.startswith("mnist: input 4x1x28x28, SGD")
    assert [row.split("  ")[0] for row in rows] == ["markstep", "eager", "eager channels-last"]
    assert compiles.startswith("markstep compile time")
    assert "fastest baseline" in verdict


def test_kernel_table_names_each_kernel_with_its_shapes():
    flags = ["mnist", "--kernels", "--seconds", "0.01"]
    done = run_python("-m", "markstep", "bench", *flags, timeout=120)
    title, _, *rows, total = done.stdout.splitlines()
    assert "peaks:" in title
    assert any("conv" in row and "[128,20,8,8]" in row for row in rows)
    assert total.endswith("all kernels")
    times = [float(row.split()[0]) for row in [*rows, total]]
    assert sum(times[:-1]) == pytest.approx(times[-1], abs=0.001 * len(times))


@needs_torchvision
def test_size_that_the_model_cannot_take_gets_one_line(capfd):
    assert main(["bench", "squeezenet1_1", "--image-size", "2"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("markstep bench: squeezenet1_1 cannot train at these sizes: ")


@pytest.mark.parametrize(
    ("name", "image_size", "shape"),
    [
        ("mlp", None, (2, 64)),
        ("mnist", None, (2, 1, 28, 28)),
        ("decoder", None, (2, 128)),
        pytest.param("resnet18", 32, (2, 3, 32, 32), marks=needs_torchvision),
        pytest.param("googlenet", 32, (2, 3, 32, 32), marks=needs_torchvision),
    ],
)
def test_workload_gives_a_row_of_logits_per_label(name, image_size, shape):
    workload = workloads.build(name, 2, image_size)
    rows, classes = workload.model(workload.inputs).shape
    assert (workload.inputs.shape, rows) == (shape, len(workload.labels))
    assert workload.labels.max() < classes


@pytest.mark.parametrize(
    ("name", "image_size", "cause"),
    [
        ("zzz", None, "unknown model 'zzz': choose from mlp, mnist, decoder"),
        pytest.param("ResNet-50", None, "did you mean resnet50", marks=needs_torchvision),
        ("mlp", 32, "--image-size is for torchvision's models"),
    ],
)
def test_bad_workload(name, image_size, cause):
    with pytest.raises(CommandError, match=cause):
        workloads.build(name, None, image_size)


def test_report_compares_medians_with_the_fastest_baseline():
    def outcome(*seconds):
        measurements = [Measurement(value, Compilation(2, 0.0125, "avx2")) for value in seconds]
        return Outcome(Ready((8, 64), "SGD", 2, [0.5, 0.25]), measurements)

    outcomes = {
        Engine.EAGER: outcome(0.006, 0.006, 0.006),
        Engine.MARKSTEP: outcome(0.002, 0.001, 0.009),
        Engine.COMPILE: outcome(0.003, 0.003, 0.003),
    }
    assert format_report("mlp", outcomes).splitlines() == [
        "mlp: input 8x64, SGD, float32; threads: 2; kernels: avx2",
        "engine         median ms  best ms  first steps s  time ratio",
        "markstep           2.000    1.000           0.75       1.00x",
        "eager              6.000    6.000           0.75       3.00x",
        "torch.compile      3.000    3.000           0.75       1.50x",
        "markstep compile time: 12.5 ms in all; graphs compiled: 2",
        "markstep runs at 1.50x the speed of torch.compile, the fastest baseline",
    ]
