"""Replicas that are processes, from `spawn` and from `torchrun`."""

import json
import re
from functools import partial

import process_cases
import pytest
import torch

import torch_xla
from subprocesses import run_python

run = partial(run_python, timeout=300)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "outcomes.json"
    run(process_cases.__file__, path, MARKSTEP_COLLECTIVE_TIMEOUT="60", OMP_NUM_THREADS="")
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", process_cases.CASES)
def test_case(outcomes, name):
    raises, found = process_cases.CASES[name][2], outcomes[name]
    assert re.search(raises, found["error"] or "") if raises else not found["error"], found["trace"]


def test_train_under_torchrun_equals_train_on_threads(tmp_path):
    def flags(name, epochs):
        fixed = "--batch-size 128 --schedule constant --warmup-epochs 0 --ema 0.9 --resume"
        return ["train", *fixed.split(), "--checkpoint", tmp_path / name, "--epochs", epochs]

    # Each goes on from what threads have saved.
    run("-m", "markstep", *flags("threads", 1), "--replicas", 2, OMP_NUM_THREADS="1")
    (tmp_path / "processes").write_bytes((tmp_path / "threads").read_bytes())
    threads = run("-m", "markstep", *flags("threads", 2), "--replicas", 2, OMP_NUM_THREADS="1")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        2,
    ]
    processes = run(*torchrun, "-m", "markstep", *flags("processes", 2), OMP_NUM_THREADS="1")
    assert processes.stdout.count("test accuracy") == 1
    assert (
        re.findall("; test .*", processes.stdout) == re.findall("; test .*", threads.stdout) != []
    )
    found, wanted = (torch.load(tmp_path / name) for name in ("processes", "threads"))
    for key in ("model", "ema", "replicas"):
        torch.testing.assert_close(found[key], wanted[key], rtol=0, atol=0)


def test_one_replica_runs_in_the_caller():
    seen = []
    torch_xla.launch(lambda *given: seen.append(given), args=("a",), debug_single_process=True)
    assert seen == [(0, "a")]


def test_a_wrong_timeout_is_refused(monkeypatch):
    from torch_xla.distributed.xla_multiprocessing import spawn

    monkeypatch.setenv("MARKSTEP_COLLECTIVE_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="MARKSTEP_COLLECTIVE_TIMEOUT must be"):
        spawn(print, nprocs=2)
