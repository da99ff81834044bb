"""How a host's cores are found, and divided among its replicas."""

from pathlib import Path

import pytest

from markstep._distributed import cpu_affinity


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
    assert [
        [core[0] for core in share] for share in cpu_affinity.divide(nodes, count)
    ] == first_cpus


def write_tree(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)


def test_topology_is_read_within_the_mask(tmp_path):
    for cpu in range(4):
        siblings = {f"cpu{cpu}/topology/thread_siblings_list": f"{cpu % 2},{cpu % 2 + 2}"}
        write_tree(tmp_path, siblings | {f"cpu{cpu}/node{cpu % 2}": ""})
    assert cpu_affinity.numa_nodes([0, 1, 2], tmp_path) == [[(0, 2)], [(1,)]]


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
    assert cpu_affinity.quota(tmp_path) == 3
