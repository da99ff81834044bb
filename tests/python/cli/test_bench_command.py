"""`markstep bench`. These check what it runs and prints, never how fast anything is."""

import pytest
import torch

from markstep._bench import worker, workloads
from markstep._bench.comparison import Outcome
from markstep._bench.protocol import Compilation, Engine, Job, Measurement, Ready
from markstep._cli import bench, main
from markstep._cli.bench import format_report
from markstep._models import vision
from markstep._support.errors import CommandError
from subprocesses import run_python

needs_torchvision = pytest.mark.skipif(not vision.is_installed(), reason="needs torchvision")


def test_image_model_runs_on_three_engines(capsys):
    assert main(["bench", "mnist", "--batch-size", "4", "--seconds", "0.01"]) == 0
    title, _, *rows, compiles, verdict = capsys.readouterr().out.splitlines()
    assert title.startswith("mnist: input 4x1x28x28, SGD")
    assert [row.split("  ")[0] for row in rows] == ["markstep", "eager", "tuned eager"]
    assert compiles.startswith("markstep compile time")
    assert "fastest baseline" in verdict


def test_tuned_eager_has_channels_last_and_a_fused_optimizer():
    workload = workloads.build("mnist", 2, None)
    step = worker._make_step(Engine.TUNED, workload)
    assert step.optimizer.defaults["fused"]
    filters = [each for each in workload.model.parameters() if each.dim() == 4]
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in filters)
    assert not filters[-1].is_contiguous()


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
        measurements = [Measurement(value, Compilation(2, 0.0125, "avx2"), 9) for value in seconds]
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


def test_threads_give_a_table_a_chart_and_an_image(monkeypatch, capsys, tmp_path):
    pytest.importorskip("matplotlib")

    def compare(*arguments):
        threads = arguments[-1]
        seconds = {Engine.EAGER: 0.004 + 0.016 / threads, Engine.MARKSTEP: 0.008 / threads}
        ready = Ready((8, 64), "SGD", threads, [])
        return {each: Outcome(ready, [Measurement(seconds[each], None, 9)]) for each in seconds}

    monkeypatch.setattr(bench, "compare", compare)
    image = tmp_path / "curve.svg"
    assert main(["bench", "mlp", "--threads", "4,1,4", "--plot", str(image)]) == 0
    title, *lines = capsys.readouterr().out.splitlines()
    assert title.startswith("mlp: input 8x64, SGD, float32; processors: ")
    assert lines == [
        "threads  markstep ms  speed-up  eager ms  speed-up  time ratio",
        "      1        8.000     1.00x    20.000     1.00x       2.50x",
        "      4        2.000     4.00x     8.000     2.50x       4.00x",
        "",
        "engine    threads  steps/s",
        "markstep        1   125.00  " + "#" * 12,
        "                4   500.00  " + "#" * 50,
        "eager           1    50.00  " + "#" * 5,
        "                4   125.00  " + "#" * 12,
    ]
    assert all(label in image.read_text() for label in ("markstep", "eager", "perfect scaling"))


def test_a_worker_takes_its_thread_count():
    before = torch.get_num_threads()
    try:
        _, ready = worker._warm_up(Job(Engine.EAGER, "mlp", 2, None, before + 1))
    finally:
        torch.set_num_threads(before)
    assert ready.thread_count == before + 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--plot curve.png", "--plot needs --threads"),
        ("--threads 1 --kernels", "cannot be combined with --kernels"),
        ("--threads 1 --plot curve.txt", "ends in one of .png"),
        ("--threads 1 --plot missing/curve.png", "cannot write 'missing/curve.png'"),
    ],
)
def test_bad_scaling_flags_are_refused_before_any_timing(flags, cause, capsys):
    assert main(["bench", "mlp", *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("counts", ["", "0", "1,,2", "1,two", "2000"])
def test_bad_thread_counts(counts, capsys):
    with pytest.raises(SystemExit):
        main(["bench", "mlp", "--threads", counts])
    assert "expected thread counts from 1 to 1024" in capsys.readouterr().err
