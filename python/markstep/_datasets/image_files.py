"""Decodes image files of any colour mode to RGB. Needs Pillow."""

import io
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from markstep._datasets import high_depth, image_formats
from markstep._datasets.dataset import PixelRanges, evenly_spaced
from markstep._support.errors import CommandError

_CHECK_SECONDS = 10.0
_SAMPLED_HEADERS = 2000
# A pixel with no channel below this is lost on white.
_NEARLY_WHITE = 224
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Malformed metadata is common and harmless, and Pillow's warning does not name the file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def read(
    path: str, smallest_side: int | None = None, ranges: PixelRanges | None = None
) -> Image.Image:
    """Returns the image upright and opaque.

    With `smallest_side`, a JPEG may come back reduced to no less than that, which is quicker.
    """
    with _opened(path) as image:
        if smallest_side:
            image.draft(None, (smallest_side, smallest_side))
        kind = high_depth.kind_of(image)
        image.load()
        shown = _in_8_bits(image, path, (ranges or {}).get(kind)) if kind else image
        opaque = _on_background(shown) if shown.has_transparency_data else shown.convert("RGB")
        turn = _turn_to_upright(image)
        return opaque if turn is None else opaque.transpose(turn)


def check(paths: Iterable[str]) -> None:
    """Decodes as many as a few seconds allow. Any other bad file is named when it is used."""
    deadline = time.monotonic() + _CHECK_SECONDS
    for path in paths:
        read(path, smallest_side=1)
        if time.monotonic() > deadline:
            return


def pixel_ranges(paths: Sequence[str]) -> PixelRanges:
    """Reads every image of more than 8 bits, unless a sample of the files has none."""
    if not any(_is_deep(paths[at]) for at in evenly_spaced(len(paths), _SAMPLED_HEADERS)):
        return {}
    extremes: dict[str, dict[str, tuple[float, float]]] = {}
    for path in paths:
        with _opened(path) as image:
            if kind := high_depth.kind_of(image):
                samples = high_depth.samples_of(image, path)
                extremes.setdefault(kind, {})[path] = high_depth.extremes(samples)
    return {kind: _shared_range(kind, by_path) for kind, by_path in extremes.items()}


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with _open(path) as image:
            yield image
    except UnidentifiedImageError as error:
        raise CommandError(
            f"{path}: not an image that Pillow can read, or damaged at its start"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types.
        cause = getattr(error, "strerror", None) or error
        raise CommandError(f"{path}: cannot be read as an image: {cause}") from error


def _open(path: str) -> Image.Image:
    try:
        return Image.open(path, formats=image_formats.decoders())
    except UnidentifiedImageError:
        # Pillow takes a JPEG for no image at all if the resolution in its EXIF data is malformed.
        # With the data renamed it opens, and gets them back for the orientation.
        data = Path(path).read_bytes().replace(b"Exif\0\0", b"exif\0\0", 1)
        image: Any = Image.open(io.BytesIO(data), formats=["JPEG"])
        for _, segment in image.applist:
            if segment.startswith(b"exif\0\0"):
                image.info["exif"] = b"E" + segment[1:]
        return cast(Image.Image, image)


def _is_deep(path: str) -> bool:
    with _opened(path) as image:
        return high_depth.kind_of(image) is not None


def _shared_range(kind: str, extremes: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """Refuses a range that a few extreme values have made too wide to show many of the images."""
    least, most = np.array([*extremes.values()]).T
    black, white = high_depth.range_for(float(least.min()), float(most.max()))
    spans = most - least
    is_blanked = (spans > 0) & (spans < (white - black) / 256)
    if is_blanked.mean() > 0.25 and spans.max() > (white - black) / 8:
        widest = list(extremes)[spans.argmax()]
        raise CommandError(
            f"{widest}: its values go from {extremes[widest][0]:g} to {extremes[widest][1]:g}, "
            f"a range in which many other {kind} images are blank: bring them all to one range"
        )
    return black, white


def _in_8_bits(image: Image.Image, path: str, shared: tuple[float, float] | None) -> Image.Image:
    samples = high_depth.samples_of(image, path)
    black, white = shared or high_depth.range_for(*high_depth.extremes(samples))
    scaled = Image.fromarray(high_depth.to_bytes(samples, black, white))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    elif (key := image.info.get("transparency")) is not None:
        is_shown = np.atleast_3d(samples != key).any(axis=2)
        scaled.putalpha(Image.fromarray(is_shown * np.uint8(255)))
    return scaled


def _on_background(image: Image.Image) -> Image.Image:
    """Puts the image on white, or on black if most of what it shows is itself nearly white."""
    image = image.convert("RGBA")
    pixels = np.asarray(image)
    alpha = pixels[..., 3]
    # Some programs write an alpha channel of zeros when they mean none.
    if alpha.min() == 255 or alpha.max() == 0:
        return image.convert("RGB")
    is_light = pixels[..., :3].min(axis=2) >= _NEARLY_WHITE
    colour = "black" if 2 * alpha[is_light].sum() > alpha.sum() else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    """Returns the rotation or flip that the image's EXIF orientation asks for.

    Pillow's `exif_transpose` also writes the EXIF data anew, which fails on any bad entry.
    """
    try:
        return _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # The pixels are sound, and a viewer would show them as they are.
        return None
