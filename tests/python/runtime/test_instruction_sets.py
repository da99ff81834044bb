import platform
import re
import shutil

import pytest

from subprocesses import run_python

NAME_THE_KERNELS = "import torch_xla, markstep._engine as e; print(e.instruction_set())"


def test_the_switch_caps_the_instruction_set():
    assert run_python("-c", NAME_THE_KERNELS, MARKSTEP_ISA="baseline").stdout.strip() == "baseline"


def test_an_unknown_instruction_set_is_refused_by_name():
    done = run_python("-c", NAME_THE_KERNELS, must_succeed=False, MARKSTEP_ISA="avx3")
    assert "ValueError: MARKSTEP_ISA must be one of baseline, avx2, avx512" in done.stderr


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_trains_on_a_cpu_with_no_avx():
    script = f"{NAME_THE_KERNELS}; from markstep._cli import main; main(['train', '--epochs', '1'])"
    done = run_python("-c", script, emulator=("qemu-x86_64", "-cpu", "Nehalem"))
    assert done.stdout.splitlines()[0] == "baseline", done.stderr
    assert float(re.fullmatch(r"test accuracy: (.*)%", done.stdout.splitlines()[-1])[1]) > 80
