"""Parsing the command line."""

import pytest

import markstep
from markstep._cli import main
from subprocesses import run_python


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required: COMMAND"),
        ("fly", "invalid choice: 'fly'"),
        ("train --optimizer lion", "--optimizer: invalid choice"),
        ("train --ema 1", "--ema: expected a number from 0 to below 1"),
        ("train --num_cores -1", "--num_cores: expected a whole number from 0"),
        ("train --epochs 0", "--epochs: expected a positive whole number, but got '0'"),
        ("train --batch-size many", "--batch-size: expected a positive whole number"),
        ("train --lr nan", "--lr: expected a positive number"),
        ("train --seed -1", "--seed: expected a whole number from 0"),
        ("train --epoch 1", "unrecognized arguments: --epoch"),
        ("bench", "required: MODEL"),
        ("bench mlp --seconds inf", "--seconds: expected a positive number"),
    ],
)
def test_bad_flag_gets_one_line(capsys, arguments, cause):
    with pytest.raises(SystemExit) as caught:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert (caught.value.code, cause in line) == (2, True), line


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--version", f"markstep {markstep.__version__}"),
        ("train --help", "--epochs"),
        ("bench --help", "--compile"),
    ],
)
def test_help_does_not_wait_for_pytorch(arguments, text):
    result = run_python("-X", "importtime", "-m", "markstep", *arguments.split())
    assert text in result.stdout
    assert "torch" not in result.stderr
