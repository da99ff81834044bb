"""TRL's `SFTTrainer` with LoRA on a pretrained model, which this downloads."""

import json
from pathlib import Path

import pytest

from subprocesses import run_python

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune_language_model.py"


def fine_tune(*flags, **variables):
    """Returns the generated text and the losses."""
    lines = run_python(EXAMPLE, "--steps", 3, "--tokens", 4, *flags, **variables).stdout
    *_, text, report = lines.splitlines()
    return text, json.loads(report)["losses"]


@pytest.fixture(scope="module")
def eager():
    # In bfloat16, eager takes several minutes a step on a CPU with no AVX-512.
    return fine_tune("--float32", USE_TORCH_XLA="0")


@pytest.mark.parametrize("budget", ["", "8GiB"])
def test_the_losses_and_the_text_are_eagers(eager, budget):
    text, losses = fine_tune(MARKSTEP_MEMORY_BUDGET=budget)
    assert losses == pytest.approx(eager[1], rel=0.02)  # Rounding to bfloat16 moves them by 1%.
    assert text == eager[0]
