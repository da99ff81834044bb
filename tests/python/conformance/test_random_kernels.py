from pathlib import Path

import pytest
import torch
from random_kernels import check_kernel

from subprocesses import run_python

BATCH = 80


@pytest.mark.parametrize("first", range(0, 8 * BATCH, BATCH))
def test_kernels_agree_with_float64(first):
    reports = [report for seed in range(first, first + BATCH) if (report := check_kernel(seed))]
    assert not reports, "\n\n".join(reports)


@pytest.mark.parametrize(("instruction_set", "first"), [("avx2", 1000), ("baseline", 2000)])
def test_kernels_of_older_instruction_sets_agree(instruction_set, first):
    folder = Path(__file__).parent
    run_python(
        *(folder / "random_kernels.py", "--seed", first, "--count", 2 * BATCH),
        MARKSTEP_ISA=instruction_set,
        PYTHONPATH=str(folder.parent),
    )


@pytest.mark.parametrize(
    ("dtype", "way", "first"),
    [
        ("float16", "", 3000),
        ("bfloat16", "widened", 4000),
        ("bfloat16", "pairs", 5000),
        ("bfloat16", "tiles", 6000),
    ],
)
def test_each_way_of_multiplying_16_bit_floats_agrees(dtype, way, first):
    variables = {"MARKSTEP_BFLOAT16": way}
    # Without the instructions, the kernels for AVX2 emulate pairs. The C++ tests emulate tiles.
    if way in ("pairs", "tiles") and not torch.cpu._is_avx512_bf16_supported():
        variables = {"MARKSTEP_BFLOAT16": "pairs", "MARKSTEP_ISA": "avx2"}
    folder = Path(__file__).parent
    run_python(
        *(folder / "random_kernels.py", "--seed", first, "--count", BATCH, "--dtype", dtype),
        PYTHONPATH=str(folder.parent),
        **variables,
    )
