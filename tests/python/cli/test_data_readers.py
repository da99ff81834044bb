"""CIFAR and folders of images: clean, as people keep them, and damaged."""

import itertools
import os
import pickle
import re
import shutil
import struct
import tracemalloc
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest

from markstep._datasets import detect, fingerprint
from markstep._datasets.dataset import Augmentation
from markstep._support.errors import CommandError
from markstep._train import pixels

Image = pytest.importorskip("PIL.Image")
image_files = pytest.importorskip("markstep._datasets.image_files")
image_formats = pytest.importorskip("markstep._datasets.image_formats")

PIXELS = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
CIFAR_10_FILES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]


def assert_refused(folder, named, cause):
    with pytest.raises(CommandError, match=f"^{re.escape(str(named))}: [^\n]*{cause}[^\n]*$"):
        detect.read_dataset(folder)


def python_2_batch(label_key):
    """The opcodes of the published files: byte strings as `str`, and NumPy's old module."""

    def text(value):
        return b"T" + len(value).to_bytes(4, "little") + value

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    empty = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    )
    array = empty + b"(K\1K\2M\0\x0c\x86" + dtype + b"\x89" + text(PIXELS.tobytes()) + b"tb"
    return b"\x80\2}(" + text(b"data") + array + text(label_key.encode()) + b"](K\3K\7eu."


def write_cifar(folder, classes=10, version=4):
    folder.mkdir(exist_ok=True)
    key = "labels" if classes == 10 else "fine_labels"
    for name in CIFAR_10_FILES if classes == 10 else ("train", "test"):
        if version == "binary":
            labels = np.array([[1, 3], [1, 7]], np.uint8)[:, classes == 10 :]
            (folder / f"{name}.bin").write_bytes(np.hstack([labels, PIXELS]).tobytes())
        elif version == "python 2":
            (folder / name).write_bytes(python_2_batch(key))
        else:
            (folder / name).write_bytes(pickle.dumps({"data": PIXELS, key: [3, 7]}, version))


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("version", ["binary", "python 2", 2, 4, 5])
def test_cifar_in_any_version_reads_the_same(tmp_path, classes, version):
    write_cifar(tmp_path / f"cifar-{classes}-batches", classes, version)
    dataset = detect.read_dataset(tmp_path)
    assert (len(dataset.class_names), len(dataset.train)) == (classes, 10 if classes == 10 else 2)
    np.testing.assert_array_equal(dataset.test.images, PIXELS.reshape(2, 3, 32, 32))
    assert dataset.test.labels.tolist() == [3, 7]


def test_cifar_batch_that_would_run_code_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path)
    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": MakesFolder()}))
    assert_refused(tmp_path, tmp_path / "test_batch", "it would run code")
    assert not (tmp_path / "ran").exists()


BAD_BATCHES = {
    "cut": (python_2_batch("labels")[:500], "not a CIFAR batch"),
    "empty": (b"", "not a CIFAR batch"),
    "list": (pickle.dumps([]), "holds a list"),
    "objects": (pickle.dumps({"data": PIXELS.astype(object)}), "not of integers"),
    "no-data": (pickle.dumps({"labels": [1]}), "no 'data'"),
    "count": (pickle.dumps({"data": PIXELS, "labels": [3]}), "2 images and 1 labels"),
    "label": (pickle.dumps({"data": PIXELS, "labels": [3, 10]}), "at index 1 is 10"),
    "untrained": (pickle.dumps({"data": PIXELS, "labels": [3, 4]}), "no training images"),
}

LONG_TEXT = b"X" + (1 << 16).to_bytes(4, "little") + bytes(1 << 16)
MEMORY_BOMBS = {
    "memo": b"\x80\2}r\xff\xff\xff\x00.",
    "text-memo": b"}p16777215\n.",
    "bytes": b"\x80\4\x8e" + (1 << 28).to_bytes(8, "little"),
    "bytearray": b"\x80\5\x96" + (1 << 28).to_bytes(8, "little"),
    "frame": b"\x80\4\x95" + (1 << 28).to_bytes(8, "little") + b"}.",
    "sets": b"\x80\4" + b"\x8f" * 200_000 + b".",
    "copies": b"c_codecs\nencode\nq\0" + LONG_TEXT + b"N\x86q\1" + b"h\0h\1R" * 1000 + b".",
}


@pytest.mark.parametrize("content", MEMORY_BOMBS.values(), ids=MEMORY_BOMBS)
def test_small_pickle_is_refused_in_little_memory(tmp_path, content):
    write_cifar(tmp_path)
    (tmp_path / "test_batch").write_bytes(content)
    tracemalloc.start()
    try:
        assert_refused(tmp_path, tmp_path / "test_batch", "not a CIFAR batch")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("content", "cause"), BAD_BATCHES.values(), ids=BAD_BATCHES)
def test_bad_cifar_batch_is_named(tmp_path, content, cause):
    write_cifar(tmp_path)
    (tmp_path / "test_batch").write_bytes(content)
    assert_refused(tmp_path, tmp_path / "test_batch", cause)


def test_cut_or_missing_binary_batch_is_named(tmp_path):
    write_cifar(tmp_path, version="binary")
    os.truncate(tmp_path / "data_batch_2.bin", 4000)
    assert_refused(tmp_path, tmp_path / "data_batch_2.bin", "truncated")
    (tmp_path / "data_batch_2.bin").unlink()
    assert_refused(tmp_path, tmp_path / "data_batch_2", "no such file")


def test_shift_and_flip_move_whole_images(tmp_path):
    write_cifar(tmp_path)
    examples = detect.read_dataset(tmp_path).test
    draws = np.array([[0.9, 0.99, 0.5, 0, 0], [0.1, 0.5, 0.5, 0, 0]], np.float32)
    raised, mirrored = pixels.load(
        examples, np.arange(2), 3, 32, Augmentation.SHIFT_AND_FLIP, draws
    )
    np.testing.assert_array_equal(raised[:, :28], examples.images[0, :, 4:])
    assert not raised[:, 28:].any()
    np.testing.assert_array_equal(mirrored, examples.images[1, :, :, ::-1])


CLASSES = ["café au lait", "tea"]


def save_clean(grey, stem):
    Image.fromarray(grey).convert("RGB").save(f"{stem}.png")


def save_transparent(grey, stem):
    """The white pixels are black, and not there."""
    alpha = np.where(grey == 255, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([grey & alpha] * 3 + [alpha])).save(f"{stem}.png")


def save_turned(grey, stem):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(f"{stem}.png", exif=exif)


def exif_of(entries):
    """Each entry is a tag, a type, a count, and the value or its offset."""
    table = b"".join(struct.pack("<HHII", *each) for each in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


def save_with_bad_exif(grey, stem):
    """The orientation is sound. The resolution is text, and the last entry points nowhere."""
    entries = [(0x0112, 3, 1, 6), (0x011A, 2, 4, 0x00414141), (0x0131, 2, 99, 9999)]
    Image.fromarray(np.rot90(grey)).save(f"{stem}.png", exif=exif_of(entries))


def save_with_zero_alpha(grey, stem):
    Image.fromarray(np.dstack([grey] * 3 + [0 * grey])).save(f"{stem}.tga")


def save_12_bit_colour_png(grey, stem):
    """Pillow writes no colour of 16 bits."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = (np.dstack([grey] * 3) * np.uint16(16)).astype(">u2")
    header = b"IHDR" + struct.pack(">2I5B", *grey.shape[::-1], 16, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = b"".join(map(chunk, (header, data, b"IEND")))
    Path(f"{stem}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def as_tiff(convert):
    return lambda grey, stem: Image.fromarray(convert(grey)).save(f"{stem}.tif")


SAVERS = {
    "8-bit-in-16": as_tiff(np.uint16),
    "12-bit-in-16": as_tiff(lambda grey: grey * np.uint16(16)),
    "12-bit-colour": save_12_bit_colour_png,
    "narrow-band": as_tiff(lambda grey: grey + np.uint16(30_000)),
    "int32": as_tiff(np.int32),
    "int32-wide": as_tiff(lambda grey: grey * np.int32(1 << 20)),
    "signed": as_tiff(lambda grey: grey * np.int32(8) - 1024),
    "float-to-1": as_tiff(lambda grey: grey / np.float32(255)),
    "float-to-255": as_tiff(np.float32),
    "float-tiny": as_tiff(lambda grey: grey * np.float32(1e-6)),
    "float-nan": as_tiff(lambda grey: np.where(grey, grey, np.float32("nan"))),
    "bad-exif": save_with_bad_exif,
    "no-exif": lambda grey, stem: Image.fromarray(grey).save(f"{stem}.png", exif=b"not EXIF"),
    "zero-alpha": save_with_zero_alpha,
    "jpeg-2000": lambda grey, stem: Image.fromarray(grey).save(f"{stem}.jp2"),
    "pcx": lambda grey, stem: Image.fromarray(grey).save(f"{stem}.pcx"),
    "no-extension": lambda grey, stem: Image.fromarray(grey).save(stem, "PNG"),
    "upper-case": lambda grey, stem: Image.fromarray(grey).convert("RGB").save(f"{stem}.BMP"),
    "grey": lambda grey, stem: Image.fromarray(grey).save(f"{stem}.png"),
    "16-bit": lambda grey, stem: Image.fromarray(grey * np.uint16(257)).save(f"{stem}.png"),
    "palette": lambda grey, stem: Image.fromarray(grey).convert("P").save(f"{stem}.gif"),
    "cmyk": lambda grey, stem: Image.fromarray(grey).convert("CMYK").save(f"{stem}.tif"),
    "misnamed": lambda grey, stem: Image.fromarray(grey).save(f"{stem}.JPG", "PNG"),
    "alpha": save_transparent,
    "turned": save_turned,
}


def write_images(root, splits=("train", "val"), save=save_clean):
    random = np.random.default_rng(0)
    for split in splits:
        for name in CLASSES:
            (root / split / name).mkdir(parents=True)
            for number in range(5):
                grey = random.integers(6, size=(12, 16), dtype=np.uint8) * 51
                save(grey, root / split / name / f"née {number}")
    return root


def content_of(root):
    dataset = detect.read_dataset(root)
    parts = [
        (pixels.load(part, np.arange(len(part)), 3, 8).tobytes(), part.labels.tolist())
        for part in (dataset.train, dataset.test)
    ]
    return dataset.class_names, parts


@pytest.fixture
def clean(tmp_path):
    return content_of(write_images(tmp_path / "clean"))


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_any_kind_of_image_reads_as_the_clean_one(tmp_path, clean, save):
    assert content_of(write_images(tmp_path / "kept", save=save)) == clean


def test_avif_is_read_or_named(tmp_path):
    path = write_images(tmp_path) / "train/tea/z.avif"
    if "AVIF" in image_formats.decoders():
        Image.new("RGB", (16, 16), "grey").save(path)
        train = detect.read_dataset(tmp_path).train
        assert abs(pixels.load(train, np.array([10]), 3, 8) - 128.0).max() <= 2
    else:
        path.touch()
        assert_refused(tmp_path, path, "cannot read .avif files")


@pytest.mark.parametrize("resolution", [(2, 2, ord("A")), (7, 1, 0), (5, 1, 9999)])
def test_photo_with_a_malformed_resolution_is_read_upright(tmp_path, resolution):
    entries = [(0x0112, 3, 1, 6), (0x0128, 3, 1, 2), (0x011A, *resolution)]
    Image.new("RGB", (8, 16)).save(tmp_path / "photo.jpg", exif=exif_of(entries))
    assert image_files.read(str(tmp_path / "photo.jpg")).size == (16, 8)


def test_tiff_that_pillow_would_misread_is_named(tmp_path):
    """It is one pixel of three 16-bit colours, each in a plane of its own."""
    sizes = [(256, 3, 1, 1), (257, 3, 1, 1), (258, 3, 1, 16), (262, 3, 1, 2), (277, 3, 1, 3)]
    planes = [(273, 3, 3, 98), (284, 3, 1, 2)]
    path = write_images(tmp_path) / "train/tea/planes.tif"
    path.write_bytes(exif_of(sizes + planes)[6:] + struct.pack("<6H", 104, 106, 108, 1, 2, 3))
    assert_refused(tmp_path, path, "16-bit colour in separate planes")


def test_picture_that_pillow_cannot_read_is_named_unless_it_has_a_twin(tmp_path, clean):
    root = write_images(tmp_path / "kept")
    (root / "train/tea/née 0.CR2").touch()
    assert content_of(root) == clean
    (root / "train/milk").mkdir()
    (root / "train/milk/IMG_1.HEIC").touch()
    assert_refused(root, root / "train/milk/IMG_1.HEIC", "cannot read .HEIC files: convert")


def test_dark_and_bright_16_bit_images_share_one_scale(tmp_path):
    levels = itertools.cycle([200, 1000, 4000, 60_000, 0])
    save = as_tiff(lambda grey: np.full(grey.shape, next(levels), np.uint16))
    dataset = detect.read_dataset(write_images(tmp_path, save=save))
    assert pixels.load(dataset.test, np.arange(5), 1, 1).ravel().tolist() == [0, 3, 15, 234, 0]
    assert "16-bit images: 0 is black and 65535 is white" in dataset.remarks


def test_outlier_that_would_blank_the_other_images_is_named(tmp_path):
    path = write_images(tmp_path, save=SAVERS["float-to-1"]) / "train/tea/née 2.tif"
    Image.fromarray(np.array([[-9999, 1]], np.float32)).save(path)
    assert_refused(tmp_path, path, "its values go from -9999 to 1")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "paper"), [(255, 0), (0, 255)])
def test_drawing_on_transparent_paper_stays_visible(tmp_path, mode, ink, paper):
    is_drawn = np.eye(8, dtype=bool)
    layers = np.dstack([np.full((8, 8), ink), is_drawn * 255]).astype(np.uint8)
    image = Image.fromarray(layers).convert("RGBA")
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "drawing.png")
    found = np.asarray(image_files.read(str(tmp_path / "drawing.png")))
    np.testing.assert_array_equal(found[..., 0], np.where(is_drawn, ink, paper))


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "valid"),
        ("train", "test"),
        ("Train", "Validation"),
        ("training_set", "test_set"),
        ("TrainData", "TestData"),
        ("trainset", "devset"),
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "val/images"),
        ("archive/Training", "archive/Test"),
    ],
    ids="+".join,
)
def test_any_name_for_the_splits_reads_the_same(tmp_path, clean, splits):
    assert content_of(write_images(tmp_path / "kept", splits)) == clean


def write_layout(root, folders):
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(5):
            Image.new("L", (2, 2)).save(root / folder / f"{number}.png")
    return root


@pytest.mark.parametrize(
    ("folders", "classes", "counts"),
    [
        ("bus car train", "bus car train", (12, 3)),
        ("bus/images train/images", "bus train", (8, 2)),
        ("bullet_train cat test_tube", "bullet_train cat test_tube", (12, 3)),
        ("train/bus train/train val/train", "bus train", (10, 5)),
        ("a/train a/test b/train b/test", "a b", (16, 4)),
        ("train/a train/b val/images", "a b", (8, 2)),
        ("train/a train/b val test/a samples", "a b", (10, 5)),
        ("train/a train/b train_extra/c train_extra/d val/a", "a b", (10, 5)),
        ("seg_train/a seg_train/b seg_pred/seg_pred", "a b", (8, 2)),
    ],
)
def test_classes_are_told_from_splits(tmp_path, folders, classes, counts):
    dataset = detect.read_dataset(write_layout(tmp_path, folders))
    assert (dataset.class_names, (len(dataset.train), len(dataset.test))) == (
        classes.split(),
        counts,
    )


@pytest.mark.parametrize(
    ("folders", "named", "cause"),
    [
        ("training_set test_set", "training_set", "not sorted into classes"),
        ("train test masks", "train", "not sorted into classes"),
        ("bus train/diesel train/steam", "train", "cannot tell whether this is a class like 'bus'"),
        ("apprendre/a apprendre/b essai/a essai/b", "", "classes or splits"),
        ("trainA/a trainA/b trainB/a trainB/b", "", "both 'trainA' and 'trainB'"),
        ("train/a val/a", "train", "only one class, 'a'"),
    ],
)
def test_layout_that_reads_two_ways_is_refused(tmp_path, folders, named, cause):
    assert_refused(write_layout(tmp_path, folders), tmp_path / named, cause)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_tiny_imagenet_takes_its_test_labels_from_the_annotations(tmp_path, start, end):
    write_layout(tmp_path, "train/n01/images train/n02/images val/images test/images")
    lines = [f"{n}.png\tn0{1 + n % 2}\t0\t0\t63\t63{end}" for n in range(5)]
    annotations = tmp_path / "val/val_annotations.txt"
    annotations.write_bytes((start + "".join(lines)).encode())
    test = detect.read_dataset(tmp_path).test
    labels = {Path(path).stem: label for path, label in zip(test.images, test.labels, strict=True)}
    assert labels == {str(n): n % 2 for n in range(5)}
    annotations.write_text("".join(lines[:4]))
    assert_refused(tmp_path, annotations, "no line with '4.png'")


def test_what_is_left_out_is_told(tmp_path):
    write_layout(tmp_path, "train train/a train/b val/a test")
    (tmp_path / "train/a/0.xml").touch()
    assert detect.read_dataset(tmp_path).remarks == [
        f"test images: {tmp_path / 'val'}",
        "left out: the folder test, 5 images in no class folder, 1 .xml file",
    ]


def test_links_that_lead_nowhere_are_named(tmp_path):
    link = write_images(tmp_path) / "train/milk"
    link.symlink_to("milk")
    assert_refused(tmp_path, link, "Too many levels of symbolic links")
    link.unlink()
    link.symlink_to("unmounted")
    assert_refused(tmp_path, link, "No such file")


def test_fingerprint_of_files_follows_their_content_and_not_their_place(tmp_path):
    roots = [write_images(tmp_path / name, save=SAVERS["upper-case"]) for name in "abc"]
    Image.new("RGB", (16, 12)).save(roots[2] / "train/tea/née 3.BMP")
    a, b, c = (fingerprint.of_examples(detect.read_dataset(root).train) for root in roots)
    assert a == b != c


def test_litter_and_decomposed_accents_change_nothing(tmp_path, clean):
    root = write_images(tmp_path / "kept")
    for folder in (root, root / "train", root / "train/tea"):
        for name in (".DS_Store", "Thumbs.db", "._née 0.png", "notes.txt"):
            (folder / name).write_bytes(b"litter")
        for name in (".ipynb_checkpoints", "__MACOSX"):
            shutil.copytree(root / "val/tea", folder / name)
    (root / "train/tea/loop").symlink_to(root / "train/tea")
    (root / "train/tea/up").symlink_to(root)
    (root / "val" / CLASSES[0]).rename(root / "val" / unicodedata.normalize("NFD", CLASSES[0]))
    assert content_of(root) == clean


@pytest.mark.parametrize("split", ["", "train"])
def test_without_a_labelled_test_folder_a_fifth_is_held_out(tmp_path, split):
    write_images(tmp_path, [split])
    if split:
        shutil.copytree(tmp_path / "train/tea", tmp_path / "test")
    dataset = detect.read_dataset(tmp_path)
    assert (len(dataset.train), dataset.test.labels.tolist()) == (8, [0, 1])
    assert not set(dataset.train.images) & set(dataset.test.images)


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(("length", "cause"), [(0, "not an image"), (100, "truncated")])
def test_corrupt_image_is_named_before_training(tmp_path, split, length, cause):
    path = write_images(tmp_path) / split / "tea/née 3.png"
    os.truncate(path, length)
    assert_refused(tmp_path, path, cause)


def test_postscript_is_not_run(tmp_path):
    path = write_images(tmp_path) / "train/tea/page.jpg"
    Image.new("RGB", (4, 4)).save(path, "EPS")
    assert_refused(tmp_path, path, "not an image")


def test_class_missing_from_training_is_named(tmp_path):
    shutil.copytree(write_images(tmp_path) / "val/tea", tmp_path / "val/milk")
    (tmp_path / "train/milk").mkdir()
    assert_refused(tmp_path, tmp_path / "val/milk/née 0.png", "'milk' has no images in")


def test_folder_without_classes_is_named(tmp_path):
    assert_refused(tmp_path, tmp_path, "holds no IDX files")
    write_images(tmp_path, ["wrapped"])
    assert_refused(tmp_path, tmp_path, "only one class, 'wrapped'")
