"""`markstep train`, on good data and on bad."""

import gzip
import re
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from markstep._cli import main
from markstep._datasets import detect, digits

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 7, 8, 9], dtype=np.uint8)
IMAGES_FILE, LABELS_FILE = "train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


def encode(array, shape=None):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *(shape or array.shape))
    return header + array.tobytes()


def write_folder(folder, separator="-", extension="", pack=bytes):
    for split in ("train", "t10k"):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            name = f"{split}-{kind}{separator}idx{array.ndim}-ubyte{extension}"
            (folder / name).write_bytes(pack(encode(array)))


def accuracy_of(capsys, *flags):
    assert main(["train", *map(str, flags)]) == 0
    output = capsys.readouterr()
    assert "samples/s" in output.out
    assert "100%" in output.err
    return float(re.fullmatch(r"test accuracy: (\d+\.\d\d)%", output.out.splitlines()[-1])[1])


def complaint_of(capsys, *flags):
    assert main(["train", *map(str, flags)]) == 1
    output = capsys.readouterr()
    assert output.out == ""
    (line,) = output.err.splitlines()
    return line


def test_shipped_digits_reach_97_percent(capsys):
    assert accuracy_of(capsys) >= 97


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_reaches_86_percent(capsys):
    assert accuracy_of(capsys, "--model", "mnist", "--data", FASHION_MNIST, "--epochs", 2) >= 86


def test_data_set_smaller_than_a_batch_is_learnt(capsys, tmp_path):
    write_folder(tmp_path)
    assert accuracy_of(capsys, "--data", tmp_path, "--epochs", 60, "--lr", 0.02) == 100


def test_classes_counts_and_augmentation_are_printed(capsys, tmp_path):
    write_folder(tmp_path)
    assert main(["train", "--data", str(tmp_path), "--epochs", "1", "--replicas", "0"]) == 0
    assert capsys.readouterr().err.splitlines()[:3] == [
        "data: 6 training images, 6 test images",
        "10 classes: 0 (1), 1 (1), 2 (1), 3 (0), 4 (0), 5 (0), 6 (0), 7 (1), 8 (1), 9 (1)",
        "augmentation: none",
    ]


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(1 << 60),
        lambda: torch.empty(1 << 58),
        lambda: torch.zeros(1 << 58, device="xla").cpu(),
    ],
    ids=["python", "cpu", "xla"],
)
@pytest.mark.parametrize("place", ["Learner.train_step", "checkpoint._verify"])
def test_running_out_of_memory_gets_one_line(capsys, monkeypatch, tmp_path, allocate, place):
    (tmp_path / "run.pt").touch()
    resumes = ["--resume", "--checkpoint", str(tmp_path / "run.pt")] * ("checkpoint" in place)
    module = "markstep._train" + ".learner" * ("Learner" in place)
    monkeypatch.setattr(f"{module}.{place}", lambda *_: allocate())
    assert main(["train", *resumes]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("markstep train: out of memory")


def test_output_on_a_full_disk_gets_one_line(capsys, monkeypatch):
    with open("/dev/full", "w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(["train", "--epochs", "1", "--batch-size", "400"]) == 1
    assert capsys.readouterr().err.splitlines()[-1] == "markstep train: No space left on device"


def test_divergence_is_reported(capsys):
    assert main(["train", "--epochs", "1", "--lr", "1e20"]) == 1
    assert "try a smaller --lr" in capsys.readouterr().err.splitlines()[-1]


def test_no_test_digit_is_trained_on():
    dataset = digits.read_digits()
    train, test = ({i.tobytes() for i in part.images} for part in (dataset.train, dataset.test))
    assert (len(train), len(test), train & test) == (1433, 364, set())


@pytest.mark.parametrize("separator", ["-", "."])
@pytest.mark.parametrize("extension", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("nesting", ["", "raw", "MNIST/raw"])
def test_any_spelling_and_packing_reads_the_same(tmp_path, separator, extension, pack, nesting):
    (tmp_path / nesting).mkdir(parents=True, exist_ok=True)
    write_folder(tmp_path / nesting, separator, extension, pack)
    dataset = detect.read_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.train.images[:, 0], IMAGES)
    np.testing.assert_array_equal(dataset.test.labels, LABELS)


def test_two_data_sets_in_one_folder_are_not_guessed_between(capsys, tmp_path):
    for name in ("MNIST/raw", "FashionMNIST/raw"):
        (tmp_path / name).mkdir(parents=True)
        write_folder(tmp_path / name)
    assert "holds several data sets" in complaint_of(capsys, "--data", tmp_path)


PACKED = gzip.compress(encode(IMAGES))
BAD_FILES = {
    "missing": (LABELS_FILE, None, "no such file"),
    "empty": (IMAGES_FILE, b"", "ends inside the header"),
    "cut-header": (IMAGES_FILE, encode(IMAGES)[:10], "ends inside the header"),
    "cut-data": (IMAGES_FILE, encode(IMAGES)[:-1], "truncated: its header claims 6 images"),
    "huge-claim": (IMAGES_FILE, encode(IMAGES, [2**32 - 1] * 3), "only 4704 follow"),
    "excess-data": (LABELS_FILE, encode(LABELS) + b"\0", "more than the 6 labels"),
    "cut-gzip": (IMAGES_FILE, PACKED[:-100], "gzip data ends early"),
    "gzip-checksum": (IMAGES_FILE, PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged gzip"),
    "gzip-stream": (IMAGES_FILE, PACKED[:10] + b"\xff" * 50, "damaged gzip"),
    "web-page": (IMAGES_FILE, b"<html>Not Found</html>", "not an IDX file of images"),
    "swapped": (LABELS_FILE, encode(IMAGES), "not an IDX file of labels"),
    "no-images": (IMAGES_FILE, encode(IMAGES[:0]), "holds no images"),
    "image-size": (IMAGES_FILE, encode(IMAGES[:, :8]), "are 8x28, but those of t10k"),
    "count": (LABELS_FILE, encode(LABELS[:5]), "5 labels, but t10k-images-idx3-ubyte holds 6"),
    "label": (LABELS_FILE, encode(LABELS + 1), "at index 2 is 3, a class with no training"),
}


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_file_is_named_in_one_line(capsys, tmp_path, name, content, cause):
    write_folder(tmp_path)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    line = complaint_of(capsys, "--model", "mnist", "--data", tmp_path)
    assert line.startswith(f"markstep train: {tmp_path / name}: ")
    assert cause in line


@pytest.mark.parametrize(("name", "cause"), [("none", "No such"), (IMAGES_FILE, "Not a directory")])
def test_bad_folder_is_named_in_one_line(capsys, tmp_path, name, cause):
    write_folder(tmp_path)
    line = complaint_of(capsys, "--data", tmp_path / name)
    assert f"{tmp_path / name}: cannot open the folder: {cause}" in line


def test_mnist_needs_data(capsys):
    assert "needs --data" in complaint_of(capsys, "--model", "mnist")
