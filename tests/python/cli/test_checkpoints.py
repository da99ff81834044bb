"""Saving and resuming `markstep train`."""

import contextlib
import io
import itertools
import math
import os
import random
import signal
import struct
import subprocess
import sys
import time
import zipfile

import pytest
import torch

from markstep._cli import main
from markstep._support.errors import CommandError
from markstep._train import checkpoint
from markstep._train.learner import Learner

QUICK = ["train", "--epochs", "1", "--batch-size", "400"]


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline


def assert_same_run(path, other_path):
    first, second = (torch.load(each, weights_only=True) for each in (path, other_path))
    for key in ("step", "model", "ema", "replicas", "history"):
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=0)


def test_killed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    flags = (
        "train --epochs 5 --ema 0.9 --optimizer adamw --checkpoint-steps 3 --resume --checkpoint"
    )
    path = tmp_path / "run.pt"
    command = [sys.executable, "-m", "markstep", *flags.split(), path]

    def version():
        return path.stat().st_mtime_ns if path.exists() else None

    def is_saving():
        with contextlib.suppress(FileNotFoundError):
            return any(each.stat().st_size for each in tmp_path.glob(".run.pt.*.partial"))

    def is_frozen_in_a_save(process):
        if not is_saving():
            return False
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        return is_saving() or process.send_signal(signal.SIGCONT)

    for during_save in (False, True, False):
        before = version()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            try:
                wait_until(lambda before=before: version() != before, process)
                time.sleep(random.uniform(0, 0.05))
                if during_save:
                    wait_until(lambda: is_frozen_in_a_save(process), process)
            finally:
                process.kill()
        assert is_saving() or not during_save
        assert 0 < torch.load(path, weights_only=True)["step"] < 5 * 44

    for name in ("run.pt", "unbroken.pt"):
        assert main([*flags.split(), str(tmp_path / name)]) == 0
    assert_same_run(path, tmp_path / "unbroken.pt")
    assert sorted(os.listdir(tmp_path)) == ["run.pt", "unbroken.pt"]


@pytest.mark.parametrize("replicas", ["0", "1"])
def test_dropout_and_augmentation_resume_in_mid_epoch(tmp_path, monkeypatch, replicas):
    pytest.importorskip("torchvision")
    records = torch.randint(10, (6, 2, 3073), dtype=torch.uint8)
    records[..., 0] = 1
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    for name, batch in zip(names, records, strict=True):
        (tmp_path / f"{name}.bin").write_bytes(batch.numpy().tobytes())
    monkeypatch.chdir(tmp_path)
    flags = "train --model squeezenet1_1 --data . --epochs 1 --batch-size 2 --checkpoint-steps 2"
    flags = [*flags.split(), "--lr", "0.001", "--replicas", replicas, "--resume", "--checkpoint"]
    save = checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save", save_and_stop)
        assert main([*flags, "run.pt"]) == 130
    assert (main([*flags, "run.pt"]), main([*flags, "unbroken.pt"])) == (0, 0)
    assert_same_run("run.pt", "unbroken.pt")


@pytest.fixture
def path(tmp_path, capsys):
    path = tmp_path / "new folder/run.pt"
    assert main([*QUICK, "--checkpoint", str(path)]) == 0
    return path


def test_checkpoint_names_nothing_of_markstep_or_its_device(path):
    with zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith(".pkl")))
    assert (b"markstep" in pickled, b"xla" in pickled) == (False, False)
    assert torch.load(path, weights_only=True)["format_version"] == 1


def test_finished_run_is_only_tested_again(path, capsys):
    accuracy, content = capsys.readouterr().out.splitlines()[-1], path.read_bytes()
    assert main([*QUICK, "--checkpoint", str(path), "--resume"]) == 0
    assert (capsys.readouterr().out.splitlines(), path.read_bytes()) == ([accuracy], content)


def test_failed_save_keeps_the_old_file(path, capsys, monkeypatch):
    def no_space(_):
        raise OSError(28, "No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", no_space)
    assert main([*QUICK, "--epochs", "2", "--checkpoint", str(path), "--resume"]) == 1
    assert capsys.readouterr().err.endswith(f"{path}: cannot be written: No space left on device\n")
    assert (path.read_bytes(), os.listdir(path.parent)) == (content, ["run.pt"])


def test_private_checkpoint_stays_private(path):
    path.chmod(0o600)
    assert main([*QUICK, "--epochs", "2", "--checkpoint", str(path), "--resume"]) == 0
    assert (torch.load(path)["step"], path.stat().st_mode & 0o777) == (6, 0o600)


@pytest.mark.parametrize("spoiled", ["weight", "running_var", "momentum_buffer"])
def test_update_that_is_not_finite_is_never_saved(path, capsys, monkeypatch, spoiled):
    """The loss of the step is still finite, as it is computed before the update."""
    train_step = Learner.train_step

    def diverge(learner, *arguments):
        loss = train_step(learner, *arguments)
        norm = learner.model[1]
        tensors = {**learner.optimizer.state[norm.weight], **norm.state_dict()}
        tensors[spoiled][0] = math.inf
        return loss

    content = path.read_bytes()
    monkeypatch.setattr(Learner, "train_step", diverge)
    flags = ["--epochs", "2", "--checkpoint-steps", "1", "--checkpoint", str(path), "--resume"]
    assert main([*QUICK, *flags]) == 1
    assert "not finite after step 4" in capsys.readouterr().err.splitlines()[-1]
    assert path.read_bytes() == content


def test_no_flipped_bit_changes_what_is_loaded(tmp_path):
    """Most bytes are under a checksum. The others are the archive's own, and may not matter."""
    wanted = {"format_version": 1, "model": torch.arange(16.0)}
    torch.save(wanted, file := io.BytesIO())
    whole, refusals = file.getvalue(), 0
    for at, bit in itertools.product(range(len(whole)), (0x01, 0x10)):
        try:
            found = checkpoint._parse(
                tmp_path, whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]
            )
        except CommandError:
            refusals += 1
        else:
            assert found["model"].tolist() == list(range(16)), f"byte {at}"
    assert refusals > 2 * 64


def write_idx(folder, images, labels):
    folder.mkdir()
    for split in ("train", "t10k"):
        header = struct.pack(">4I", 0x803, *images.shape)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + images.numpy().tobytes())
        header = struct.pack(">2I", 0x801, len(labels))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(header + bytes(labels))


@pytest.mark.parametrize("change", ["none", "pixel", "labels", "brightness-in-older-file"])
def test_resuming_takes_the_same_training_data_from_anywhere(tmp_path, monkeypatch, capsys, change):
    monkeypatch.chdir(tmp_path)
    flags = "train --model digits --replicas 0 --checkpoint run.pt --resume --data"
    images, labels = torch.randint(200, (8, 8, 8), dtype=torch.uint8), [0, 1] * 4
    write_idx(tmp_path / "first", images, labels)
    assert main([*flags.split(), "first", "--epochs", "1"]) == 0
    if change == "pixel":
        images[7, 7, 7] += 1
    elif change == "labels":
        labels.reverse()
    elif change != "none":
        images += 2
        edit("run.pt", lambda content: content.pop("data_fingerprint"))
    write_idx(tmp_path / "second", images, labels)
    assert main([*flags.split(), "second", "--epochs", "2"]) == (change != "none")
    assert ("other training images" in capsys.readouterr().err) == (change != "none")
    assert torch.load("run.pt")["step"] == (2 if change == "none" else 1)


def edit(path, change):
    content = torch.load(path)
    change(content)
    torch.save(content, path)


def zero_the_middle(path):
    with open(path, "r+b") as file:
        largest = max(zipfile.ZipFile(file).infolist(), key=lambda entry: entry.file_size)
        file.seek(largest.header_offset + largest.file_size // 2)
        file.write(bytes(512))


def put_nan(path):
    edit(path, lambda content: content["model"]["0.weight"].fill_(math.nan))


def link_to_itself(path):
    path.unlink()
    path.symlink_to(path)


REFUSALS = {
    "zeroed": ("--resume", zero_the_middle, "damaged"),
    "nan": ("--resume", put_nan, "holds weights that are not finite"),
    "loop": ("--resume", link_to_itself, "Too many levels of symbolic links"),
    "no-resume": ("", None, "exists already: add --resume"),
    "batch-size": ("--resume --batch-size 8", None, "with batch size 400, but this run has 8"),
    "optimizer": ("--resume --optimizer adam", None, "with optimizer sgd, but this run has adam"),
    "cut": ("--resume", lambda path: os.truncate(path, 999), "damaged"),
    "foreign": ("--resume", lambda path: torch.save({}, path), "not a checkpoint"),
    "newer": ("--resume", lambda path: torch.save({"format_version": 2}, path), "format version 2"),
    "hollow": ("--resume", lambda path: torch.save({"format_version": 1}, path), "does not fit"),
}


@pytest.mark.parametrize(("flags", "spoil", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_unfit_checkpoint_is_named_in_one_line(path, capsys, flags, spoil, cause):
    capsys.readouterr()
    if spoil:
        spoil(path)
    assert main([*QUICK, "--checkpoint", str(path), *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"markstep train: {path}: ")
    assert cause in line
