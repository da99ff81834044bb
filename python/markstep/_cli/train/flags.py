"""The flags of `markstep train`. Spellings with underscores are those of PyTorch/XLA's trainers."""

import argparse
from pathlib import Path
from typing import Any

from markstep._cli import flag_types as types
from markstep._support.errors import CommandError
from markstep._train.settings import Settings

# Defaults that depend on the model; the last entry is for torchvision's and timm's.
_BY_MODEL: dict[str | None, dict[str, Any]] = {
    "digits": {"epochs": 12, "batch_size": 32, "test_batch_size": 500, "workers": 0},
    "mnist": {"epochs": 2, "batch_size": 128, "test_batch_size": 500, "workers": 0},
    None: {"epochs": 10, "batch_size": 64, "workers": 2},
}
_BY_OPTIMIZER = {
    "sgd": {"lr": 0.05, "weight_decay": 5e-4},
    "adam": {"lr": 1e-3, "weight_decay": 0.0},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
    "rmsprop": {"lr": 1e-4, "weight_decay": 0.0},
}
_PRETRAINED_LR_FACTOR = 0.2

# Each flag: its spellings, then the parser of its value (bool for a switch, a tuple for
# choices), its default, and its help.
_GROUPS: dict[str, list[tuple[str, Any, Any, str]]] = {
    "model": [
        ("--model", str, None, "digits, mnist, or a torchvision or timm name"),
        ("--pretrained", bool, False, "start from the library's trained weights"),
        ("--image-size", types.positive_int, None, "the side that images are scaled to"),
    ],
    "data": [
        ("--data --datadir", Path, None, "a folder of IDX files, CIFAR batches or images"),
        ("--fake-data", bool, False, "train on random images"),
        ("--no-augment", bool, False, "do not crop, shift or flip the training images"),
        ("--workers --num_workers", types.count, None, "threads that prepare batches"),
    ],
    "training": [
        ("--epochs --num_epochs", types.positive_int, None, "passes over the training images"),
        ("--batch-size", types.positive_int, None, "images per step and replica"),
        ("--test-batch-size --test_set_batch_size", types.positive_int, None, "likewise, in tests"),
        ("--optimizer", tuple(_BY_OPTIMIZER), "sgd", "the update rule"),
        ("--lr", types.positive_float, None, "the peak learning rate"),
        ("--momentum", types.fraction, 0.9, "of sgd and rmsprop"),
        ("--weight-decay", types.non_negative_float, None, "applied to every parameter"),
        ("--schedule", ("cosine", "step", "constant"), "cosine", "the rate after the warm-up"),
        ("--warmup-epochs", types.non_negative_float, None, "how long the rate rises for"),
        (
            "--decay-epochs --lr_scheduler_divide_every_n_epochs",
            types.positive_float,
            30,
            "how often the step schedule divides the rate",
        ),
        ("--decay-divisor --lr_scheduler_divisor", types.positive_float, 10, "and by how much"),
        ("--label-smoothing", types.fraction, 0.0, "the share of a label spread over all classes"),
        ("--ema", types.fraction, None, "also test a moving average of weights, with this decay"),
        ("--bf16", bool, False, "run the model under bfloat16 autocast"),
        ("--replicas --num_cores", types.count, 1, "devices to train on; 0 is plain PyTorch"),
        ("--seed", types.seed, 0, "fixes the first weights and every random choice"),
    ],
    "reports": [
        ("--log-steps", types.positive_int, 50, "steps between reads of the loss"),
        ("--logdir", Path, None, "a folder for TensorBoard's events and curves.png"),
        ("--metrics-debug", bool, False, "print the metrics report after each epoch"),
        ("--benchmark", bool, False, "only time training and validation steps"),
        ("--benchmark-warmup-steps", types.count, 5, "steps before the timing starts"),
        ("--benchmark-steps", types.positive_int, 20, "steps to time"),
    ],
    "checkpoints": [
        ("--checkpoint", Path, None, "a file to save the run to after each epoch"),
        ("--checkpoint-steps", types.positive_int, None, "also save every so many steps"),
        ("--resume", bool, False, "go on from the checkpoint, if it exists"),
    ],
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for spellings, kind, default, meaning in flags:
            name, *aliases = spellings.split()
            dest = name[2:].replace("-", "_")
            options: dict[str, Any] = {"dest": dest, **_value_options(kind)}
            shown = meaning if default in (None, False) else f"{meaning} (default: {default})"
            group.add_argument(name, default=default, help=shown, **options)
            for alias in sorted({*aliases, f"--{dest}"} - {name}):
                group.add_argument(
                    alias, default=argparse.SUPPRESS, help=argparse.SUPPRESS, **options
                )


def to_settings(flags: argparse.Namespace) -> Settings:
    """Fills in the defaults that depend on other flags."""
    _refuse_conflicts(flags)
    given = {name: value for name, value in vars(flags).items() if value is not None}
    model = given.get("model", "mnist" if flags.data or flags.fake_data else "digits")
    defaults = {"model": model, **_BY_MODEL.get(model, _BY_MODEL[None])}
    defaults |= _BY_OPTIMIZER[flags.optimizer]
    if flags.pretrained:
        defaults["lr"] *= _PRETRAINED_LR_FACTOR
    values = vars(flags) | defaults | given
    values["test_batch_size"] = values["test_batch_size"] or values["batch_size"]
    values["augment"] = not values.pop("no_augment")
    del values["command"]
    return Settings(**values)


def _value_options(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"action": "store_true"}
    if isinstance(kind, tuple):
        return {"choices": kind}
    return {"type": kind, "metavar": {str: "NAME", Path: "PATH"}.get(kind, "N")}


def _refuse_conflicts(flags: argparse.Namespace) -> None:
    if flags.checkpoint is None and (flags.resume or flags.checkpoint_steps):
        flag = "--resume" if flags.resume else "--checkpoint-steps"
        raise CommandError(f"{flag} needs --checkpoint FILE")
    if flags.benchmark and flags.checkpoint:
        raise CommandError("--benchmark saves nothing, so it does not go with --checkpoint")
