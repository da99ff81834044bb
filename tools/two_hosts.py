"""Trains on two hosts, kills one in mid-epoch, and resumes. Needs root, for `ip netns`.

The hosts are network namespaces joined by a veth pair, and share no checkpoint folder.
Exits with status 77 where namespaces are not allowed.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

ADDRESSES = ("192.0.2.1", "192.0.2.2")
NAMES = tuple(f"ms{os.getpid()}h{index}" for index in range(2))
SKIPPED = 77


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@contextlib.contextmanager
def network() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            for name in NAMES:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"link add wire netns {NAMES[0]} type veth peer name wire netns {NAMES[1]}")
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"skipped: cannot make network namespaces: {getattr(error, 'stderr', error)}")
            sys.exit(SKIPPED)
        for name, address in zip(NAMES, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield


def kill(host: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        agent = psutil.Process(host.pid)
        for process in (agent, *agent.children(recursive=True)):
            process.kill()
    host.wait()


@contextlib.contextmanager
def training(folder: Path, data: str, port: int) -> Iterator[list[subprocess.Popen[bytes]]]:
    with contextlib.ExitStack() as stack:
        hosts = []
        for index, name in enumerate(NAMES):
            command = [
                *f"ip netns exec {name}".split(),
                sys.executable,
                *f"-m torch.distributed.run --nnodes 2 --node-rank {index}".split(),
                *f"--master-addr {ADDRESSES[0]} --master-port {port}".split(),
                *["-m", "markstep", "train", "--data", data, "--epochs", "1", "--resume"],
                *["--checkpoint-steps", "40", "--checkpoint", str(folder / name / "run.pt")],
            ]
            log = stack.enter_context((folder / f"{index}.log").open("wb"))
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            hosts.append(subprocess.Popen(command, stdout=log, stderr=log, env=environment))
            stack.callback(lambda host=hosts[-1]: host.poll() is None and kill(host))
        yield hosts


def expect(pattern: str, folder: Path) -> re.Match[str]:
    logs = [(folder / f"{index}.log").read_text() for index in range(2)]
    found = re.search(pattern, logs[0])
    if not found:
        sys.exit("\n".join([f"the first host did not print /{pattern}/", *logs]))
    print(found[0])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    data = parser.parse_args().data
    with network(), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with training(folder, data, 29500) as (first, second):
            deadline = time.monotonic() + 300
            while not (folder / NAMES[0] / "run.pt").exists():
                if first.poll() is not None or time.monotonic() > deadline:
                    expect("a checkpoint", folder)
                time.sleep(0.02)
            kill(second)
            killed_at = time.monotonic()
            assert first.wait(30) != 0
            print(f"the first host ended {time.monotonic() - killed_at:.1f} s after the kill")
            expect(r"markstep train: .* cannot finish: rank 1 is gone.*", folder)
        with training(folder, data, 29501) as hosts:
            statuses = [host.wait(600) for host in hosts]
            expect(r"resuming from .* after step [1-9]\d*", folder)
            assert float(expect(r"test accuracy: ([\d.]+)%", folder)[1]) > 80
            assert statuses == [0, 0]


if __name__ == "__main__":
    main()
