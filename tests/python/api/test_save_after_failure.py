"""Neither a step that fails in the background nor a save that fails costs the last checkpoint."""

import contextlib
import errno
import itertools
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
from markstep._checkpoint import tensor_folder
from torch_xla.utils import serialization

OURS = {"xm": (xm.save, torch.load), "serialization": (serialization.save, serialization.load)}
WHOLE_MODULE = {
    "xm": xm.save,
    "torch": torch.save,
    "old format": partial(torch.save, _use_new_zipfile_serialization=False),
}
ours = pytest.mark.parametrize(("save", "load"), OURS.values(), ids=OURS)


def bad_loss(device):
    return F.cross_entropy(torch.ones(1, 2).to(device), torch.tensor([5]).to(device) * 1)


def state_of(value, length=3):
    return {name: torch.full((length,), value).to("xla") for name in "ab"}


def values_in(state):
    return {value for tensor in state.values() for value in tensor.tolist()}


@ours
def test_the_old_file_survives(tmp_path, device, save, load):
    path, weight = tmp_path / "run.pt", torch.ones(1, 2).to(device)
    save({"weight": weight}, path)
    weight += bad_loss(device)
    with pytest.raises(IndexError):
        save({"weight": weight}, path)
    assert load(path)["weight"].tolist() == [[1, 1]]


@pytest.mark.parametrize("save", WHOLE_MODULE.values(), ids=WHOLE_MODULE)
@pytest.mark.parametrize("was_raised", [False, True])
def test_the_old_file_of_a_module_survives(tmp_path, device, save, was_raised):
    path, model = tmp_path / "run.pt", nn.Linear(2, 2).to(device)
    save(model, path)
    old = path.read_bytes()
    model.register_buffer("loss", bad_loss(device))
    if was_raised:
        with pytest.raises(IndexError):
            torch_xla.sync(wait=True)
    with pytest.raises(IndexError):
        save(model, path)
    assert path.read_bytes() == old


def test_file_that_the_caller_opened_is_written_before_the_failure_is_raised(tmp_path, device):
    weight = torch.ones(2).to(device)
    weight += bad_loss(device)
    with open(tmp_path / "run.pt", "wb") as file, pytest.raises(IndexError):
        torch.save(weight, file)
    assert torch.load(tmp_path / "run.pt").tolist() == [1, 1]


@ours
def test_full_disk_leaves_the_old_files_and_no_others(tmp_path, save, load):
    save(state_of(1), tmp_path / "run.pt")
    names, limits = sorted(tmp_path.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises((OSError, RuntimeError)):
            save(state_of(2, 1 << 18), tmp_path / "run.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (values_in(load(tmp_path / "run.pt")), sorted(tmp_path.rglob("*"))) == ({1}, names)


@ours
def test_save_that_stops_at_any_call_leaves_one_whole_checkpoint(monkeypatch, tmp_path, save, load):
    """From the failed call on, all others fail too, as if the process had been killed."""
    monkeypatch.setattr(tensor_folder, "_LOCK_TIMEOUT_SECONDS", 0)
    path = tmp_path / "run.pt"
    save(state_of(0), path)
    names, seen = sorted(tmp_path.rglob("*")), []
    for granted in itertools.count():
        calls = itertools.count()

        def call(original, *args, calls=calls, granted=granted, **kwargs):
            if next(calls) >= granted:
                raise OSError(errno.EIO, "injected")
            return original(*args, **kwargs)

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(OSError):
            for name in ("fsync", "mkdir", "rename", "replace", "rmdir", "unlink"):
                patch.setattr(os, name, partial(call, getattr(os, name)))
            save(state_of(1), path)
        seen.append(values_in(load(path)))
        save(state_of(0), path)
        assert sorted(tmp_path.rglob("*")) == names
        if next(calls) <= granted:
            break
    assert [key for key, _ in itertools.groupby(seen)] == [{0}, {1}]


@ours
def test_modes_and_links_are_kept(tmp_path, save, load):
    (tmp_path / "run.pt").symlink_to("target.pt")
    save(state_of(1), tmp_path / "run.pt")
    for each in tmp_path.rglob("*"):
        each.chmod(0o750 if each.is_dir() else 0o640)

    def modes():
        return {each: stat.filemode(each.lstat().st_mode) for each in tmp_path.rglob("*")}

    before = modes()
    save(state_of(2), tmp_path / "run.pt")
    assert (values_in(load(tmp_path / "run.pt")), modes()) == ({2}, before)


@ours
def test_writers_and_readers_of_one_path_see_whole_checkpoints(tmp_path, save, load):
    path = tmp_path / "run.pt"
    save(state_of(0), path)
    names = sorted(tmp_path.rglob("*"))

    def be_host(host):
        for _ in range(10):
            save(state_of(host), path)
            assert len(values_in(load(path))) == 1

    with ThreadPoolExecutor(4) as hosts:
        list(hosts.map(be_host, range(4)))
    assert sorted(tmp_path.rglob("*")) == names


def test_tensor_of_another_save_is_refused(tmp_path):
    for value in (1, 2):
        serialization.save(state_of(value), tmp_path / str(value))
    (tmp_path / "2.tensors/tensor_1.pt").replace(tmp_path / "1.tensors/tensor_1.pt")
    with pytest.raises(RuntimeError, match="belongs to another save"):
        serialization.load(tmp_path / "1")
