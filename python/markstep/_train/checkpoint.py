"""Saves a run so that it can go on exactly where it stopped. The format is in the manual."""

import copy
import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import markstep
from markstep._distributed import replicas
from markstep._distributed.collectives import collective_broadcast
from markstep._runtime.rng import get_rng_state, set_rng_state
from markstep._runtime.transfer import to_host
from markstep._support.atomic_file import atomic_write
from markstep._support.errors import CommandError, is_out_of_memory
from markstep._train.history import History
from markstep._train.job import Job
from markstep._train.learner import Learner

FORMAT_VERSION = 1

# Half a grey level, on a scale of 0 to 1. Versions of a JPEG decoder differ by less.
_STATISTICS_TOLERANCE = 0.002
_IS_FOLDER = 0x10  # Among the attributes of a zip archive's entry.


def save(path: Path, job: Job, step: int, history: History) -> None:
    """Writes the state after `step` steps. The file is replaced whole or not at all."""
    own = to_host([_own_state(learner) for learner in job.learners])
    states = [state for share in replicas.exchange("saving", own) for state in share]
    if not job.is_master:
        return
    master, standardize = job.learners[0], job.model_input.standardize
    content = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "model": master.model.state_dict(),
        "ema": master.average.model.state_dict() if master.average else None,
        "optimizer": master.optimizer.state_dict(),
        "classes": list(job.dataset.class_names),
        "mean": list(standardize.mean),
        "std": list(standardize.std),
        "data_fingerprint": job.data_fingerprint,
        "run": _identity(job),
        "replicas": states,
        "host_rng": torch.get_rng_state(),
        "history": history,
    }
    try:
        with atomic_write(path) as file:
            markstep.save(content, file)
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as the latter.
        if is_out_of_memory(error):
            raise
        cause = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", None)
        raise CommandError(f"{path}: cannot be written: {cause or _first_line(error)}") from error


def restore(path: Path, job: Job) -> tuple[int, History] | None:
    """Loads the file into the job. Returns the number of steps done and their history, if any."""
    content = _read_newest(path)
    if content is None:
        return None
    try:
        _require_same_run(path, content, job)
        states = content["replicas"][replicas.process_index() :: replicas.process_count()]
        for learner, own in zip(job.learners, states, strict=True):
            _restore_learner(learner, content, own)
        torch.set_rng_state(content["host_rng"])
        step, history = int(content["step"]), dict(content["history"])
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise CommandError(f"{path}: does not fit this run: {_first_line(error)}") from error
    if not all(learner.is_finite() for learner in job.learners):
        raise CommandError(f"{path}: holds weights that are not finite, so its run cannot go on")
    return step, history


def _identity(job: Job) -> dict[str, Any]:
    """What must stay the same for the saved step and state to mean the same."""
    return {
        "model": job.settings.model,
        "image_size": job.model_input.side,
        "pretrained": job.settings.pretrained,
        "optimizer": job.settings.optimizer,
        "batch_size": job.batches.batch_size,
        "replicas": job.settings.replicas,
        "ema": job.settings.ema is not None,
        "seed": job.settings.seed,
        "training_images": len(job.dataset.train),
    }


def _own_state(learner: Learner) -> dict[str, Any]:
    """Returns the state that differs between replicas.

    Replicas share their weights, but not their batch-norm statistics or random numbers.
    """
    return {
        "buffers": dict(learner.model.named_buffers()),
        "rng": get_rng_state(learner.device) if learner.device.type == "xla" else None,
    }


def _read_newest(path: Path) -> dict[str, Any] | None:
    """Returns the newest checkpoint that any host has, to every process.

    Hosts need share no files, and the master may be another one after a restart.
    """
    data = _read_bytes(path) if replicas.local_ordinal() == 0 else None
    own = None if data is None else _parse(path, data)
    if replicas.process_count() == 1:
        return own
    steps = replicas.exchange("resuming", own.get("step", 0) if own else -1)
    holder = steps.index(max(steps))
    if max(steps) < 0:
        return None
    length = replicas.exchange("the checkpoint's length", len(data or b""))[holder]
    shared = [torch.empty(length, dtype=torch.uint8)]
    if data and replicas.process_index() == holder:
        shared[0].numpy()[:] = np.frombuffer(data, np.uint8)
    collective_broadcast(shared, holder)
    return _parse(path, shared[0].numpy().tobytes())


def _read_bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CommandError(f"{path}: cannot be read: {error.strerror}") from error


def _parse(path: Path, data: bytes) -> dict[str, Any]:
    try:
        _verify(data)
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # Damage surfaces as many types.
        if is_out_of_memory(error):
            raise
        raise CommandError(f"{path}: damaged, or not a checkpoint of markstep train") from error
    if not isinstance(content, dict) or "format_version" not in content:
        raise CommandError(f"{path}: not a checkpoint of markstep train")
    if content["format_version"] != FORMAT_VERSION:
        raise CommandError(
            f"{path}: has format version {content['format_version']}, "
            f"but this markstep reads version {FORMAT_VERSION}"
        )
    return content


def _verify(data: bytes) -> None:
    """Checks the file for damage.

    The file is a zip archive, whose checksums `torch.load` does not look at.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (damaged := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        # No checksum covers this bit, and `torch.load` leaves such an entry's tensor unfilled.
        if any(entry.external_attr & _IS_FOLDER for entry in archive.infolist() if entry.file_size):
            raise zipfile.BadZipFile("a file is marked as a folder")


def _require_same_run(path: Path, content: dict[str, Any], job: Job) -> None:
    for name, value in _identity(job).items():
        if content["run"][name] != value:
            raise CommandError(
                f"{path}: was saved with {name.replace('_', ' ')} {content['run'][name]}, "
                f"but this run has {value}"
            )
    if content["classes"] != list(job.dataset.class_names):
        raise CommandError(f"{path}: was saved with other classes than this data set's")
    # Older files have the statistics alone, and no fingerprint.
    if content.get("data_fingerprint", job.data_fingerprint) != job.data_fingerprint:
        raise CommandError(f"{path}: was saved with other training images than this data set's")
    standardize = job.model_input.standardize
    saved, found = [content["mean"], content["std"]], [standardize.mean, standardize.std]
    if not np.allclose(saved, found, rtol=0, atol=_STATISTICS_TOLERANCE):
        raise CommandError(
            f"{path}: was saved with other training images than this data set's: "
            "their mean or deviation differs"
        )


def _restore_learner(learner: Learner, content: dict[str, Any], own: dict[str, Any]) -> None:
    learner.model.load_state_dict(content["model"])
    for name, buffer in learner.model.named_buffers():
        buffer.copy_(own["buffers"][name])
    if learner.average:
        learner.average.model.load_state_dict(content["ema"])
    # Hyperparameters come from the flags. Step counts stay on the host, so each replica needs
    # copies of its own.
    state = copy.deepcopy(content["optimizer"]["state"])
    learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": state})
    if own["rng"] is not None:
        set_rng_state(own["rng"], learner.device)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]
