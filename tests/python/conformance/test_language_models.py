import math
from pathlib import Path

import pytest
import torch
from random_language_models import Design, build, check_design, check_seed, train

import torch_xla.debug.metrics as met
from subprocesses import run_python


@pytest.mark.parametrize("seed", range(16))
def test_drawn_models_agree_with_eager(seed):
    assert not (report := check_seed(seed)), report


@pytest.mark.parametrize("planted", [math.nan, math.inf, 1e30])
@pytest.mark.parametrize("attention", ["fused", "added"])
def test_a_bad_number_in_a_skipped_row_does_what_it_does_in_eager(planted, attention):
    check_design(Design(attention=attention, planted=planted, classes=600))


def test_emulated_pairs_of_bfloat16_agree():
    check = (
        "from random_language_models import *; check_design(Design(precision='autocast', rank=5))"
    )
    run_python(
        "-c", check, cwd=Path(__file__).parent, MARKSTEP_ISA="avx2", MARKSTEP_BFLOAT16="pairs"
    )


def skipped_products(monkeypatch, design, passes):
    monkeypatch.setenv("MARKSTEP_SKIP", passes)
    met.clear_all()
    train(build(design), "xla", torch.float, None)
    return met.counter_value("SkippedProducts") or 0


SPELLINGS = ["ignore_index", "times mask", "gather", "shifted", "smoothed", "weighted", "squared"]
SPELLINGS += ["linear_cross_entropy", "first token", "mean pool"]
SKIPPING = [{"loss": loss} for loss in SPELLINGS] + [
    {"attention": "added", "hiding": "lowest"},
    {"attention": "filled", "hiding": "infinite"},
    {"hiding": "none"},
    {"norm": "layer", "activation": "gelu", "has_bias": True, "is_causal": False},
    {"activation": "relu", "padding": "holes"},
    {"rank": 8, "checkpoints": True},
]


@pytest.mark.parametrize("choices", SKIPPING, ids=str)
def test_every_layer_skips_rows_in_both_directions(monkeypatch, choices):
    design = Design(classes=64, **choices)
    backward = skipped_products(monkeypatch, design, "skip_rows")
    forward = skipped_products(monkeypatch, design, "") - backward
    width = design.heads * design.head_width
    layers = 3 * design.batch * design.length * 2 * 10 * width**2
    # About four in ten of the rows are padding.
    assert min(forward, backward) > 0.25 * layers


@pytest.mark.parametrize("choices", [{"norm": "unguarded"}, {"planted": math.inf}], ids=str)
def test_no_row_is_skipped_going_forward_if_that_could_change_a_nan(monkeypatch, choices):
    design = Design(classes=24, **choices)
    assert skipped_products(monkeypatch, design, "") == skipped_products(
        monkeypatch, design, "skip_rows"
    )


def test_new_masks_compile_nothing():
    model = build(Design(length=61))
    met.clear_all()
    train(model, "xla", torch.float, None)
    assert met.counter_value("SkippedScores") > 0
    assert met.counter_value("UncachedCompile") == 1


# A device remembers when looking ahead has missed, so each model gets a new one.
READING_MODELS = """
import torch_xla.debug.metrics as met
from random_language_models import *

for seed in range(COUNT):
    torch_xla._XLAC._xla_set_default_device(f"xla:{seed}")
    design = Design.draw(Dice(seed))
    design.held, design.attention = "read", "fused"
    check_design(design)
assert met.counter_value("ForecastHits") >= COUNT
"""


def test_drawn_models_that_read_their_loss_agree_with_eager():
    script = READING_MODELS.replace("COUNT", "8")
    run_python("-c", script, cwd=Path(__file__).parent, CPU_NUM_DEVICES="8")
