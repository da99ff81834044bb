"""`torchrun` restarts the trainer after one of its processes is killed."""

import re
import subprocess
import sys
import time

import psutil


def test_it_resumes_from_the_checkpoint(tmp_path):
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    trainer = "--max-restarts 1 -m markstep train --epochs 12 --resume --checkpoint"
    command = [sys.executable, *launcher.split(), *trainer.split(), tmp_path / "run.pt"]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as agent,
    ):
        while not (tmp_path / "run.pt").exists() and agent.poll() is None:
            time.sleep(0.01)
        psutil.Process(agent.pid).children()[-1].kill()
    printed = (tmp_path / "log").read_text()
    assert agent.returncode == 0, printed
    assert re.search(r"(?s)resuming from .* after step [1-9].*test accuracy: 9", printed), printed
