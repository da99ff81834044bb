import json
import os
import re
import subprocess
import sys
from pathlib import Path

import process_cases
import pytest
import torch

import torch_xla
from torch_xla import _cores


def run(*command, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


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


def node(first, count):
    return [(cpu, cpu + 100) for cpu in range(first, first + count)]


@pytest.mark.parametrize(
    ("nodes", "count", "first_cpus"),
    [
        ([node(0, 4)], 2, [[0, 1], [2, 3]]),
        ([node(0, 3), node(3, 3)], 3, [[0], [1, 2], [3, 4, 5]]),
        ([node(0, 6), node(6, 2)], 4, [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ([node(0, 1), node(1, 1), node(2, 1), node(3, 1)], 2, [[0, 1], [2, 3]]),
        ([node(0, 1)], 2, [[0], [100]]),
        ([node(0, 1)], 3, [[], [], []]),
    ],
)
def test_cores_are_divided(nodes, count, first_cpus):
    assert [[core[0] for core in share] for share in _cores.divide(nodes, count)] == first_cpus


def write_tree(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)


def test_topology_is_read_within_the_mask(tmp_path):
    for cpu in range(4):
        siblings = {f"cpu{cpu}/topology/thread_siblings_list": f"{cpu % 2},{cpu % 2 + 2}"}
        write_tree(tmp_path, siblings | {f"cpu{cpu}/node{cpu % 2}": ""})
    assert _cores.numa_nodes([0, 1, 2], tmp_path) == [[(0, 2)], [(1,)]]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}),
        ("0::/", {"cpu.max": "300000 100000"}),
        (
            "3:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "30", "cpu,cpuacct/cpu.cfs_period_us": "10"},
        ),
    ],
)
def test_a_containers_quota_is_read(tmp_path, line, files):
    write_tree(tmp_path / "sys/fs/cgroup", files)
    write_tree(tmp_path, {"proc/self/cgroup": line})
    assert _cores.quota(tmp_path) == 3
