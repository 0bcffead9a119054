"""Images of any size and mode as one array of bytes, NCHW. The only module that imports Pillow."""

import logging
import math
import statistics
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from learning.arrays import Array
from learning.cores import side_by_side
from learning.errors import InputError
from learning.parts import require_room

# Named, because Pillow goes by content, and for some other formats would start a program.
FORMATS = ("PNG", "JPEG", "PPM", "BMP", "WEBP", "TIFF", "GIF")
MAX_PIXELS = 1024 * 1024
MAX_DECODED_PIXELS = 8192 * 8192
LARGEST_CHOSEN_SIDE = 64
SURVEYED = 200
CHUNK = 32
SMALLER = "Set data.image_size to a smaller side, such as 32."

log = logging.getLogger("roadfed")
Size: TypeAlias = tuple[int, int]
"""Width and height."""
Opener: TypeAlias = Callable[[int], AbstractContextManager[Image.Image]]


def read_files(source: str, files: Sequence[Path], side: int | None) -> Array:
    return stacked(source, len(files), lambda row: _opened(files[row], side), side, in_parallel=True)


def read_to_fit(source: str, files: Sequence[Path], shape: tuple[int, ...]) -> Array:
    """For a model that is already built."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"{source} holds images, and the model takes records of shape {shape}.")
    require_room(source, len(files), math.prod(shape), "Use fewer images.")
    x = np.empty((len(files), *shape), np.uint8)

    def fill(start: int) -> None:
        for row in range(start, min(start + CHUNK, len(files))):
            with _opened(files[row], max(shape[1:])) as image:
                x[row] = _planes(_plain(image).convert("L" if shape[0] == 1 else "RGB"), (shape[2], shape[1]))

    side_by_side(fill, range(0, len(files), CHUNK))
    return x


def stacked(source: str, count: int, opened: Opener, side: int | None, in_parallel: bool) -> Array:
    """One channel if every image is grey, and otherwise three."""
    size, sizes = _planned_size(source, count, opened, side), set()

    def decode(start: int) -> Array:
        planes = []
        for row in range(start, min(start + CHUNK, count)):
            with opened(row) as image:
                sizes.add((plain := _plain(image)).size)
                planes.append(_planes(plain, size))
        if max(map(len, planes)) == 3:
            require_room(source, count, 3 * math.prod(size), SMALLER)
        return np.stack(np.broadcast_arrays(*planes))

    starts = range(0, count, CHUNK)
    chunks = side_by_side(decode, starts) if in_parallel else list(map(decode, starts))
    x = np.empty((count, max(chunk.shape[1] for chunk in chunks), size[1], size[0]), np.uint8)
    for start in reversed(starts):
        x[start : start + CHUNK] = chunks.pop()
    if not side and sizes != {size}:
        log.warning(
            "%s: the images differ in size, so all are resized to %dx%d. data.image_size sets another.",
            source,
            *size,
        )
    return x


def resized(source: str, x: Array, side: int) -> Array:
    """Images that came as an array, with the pixels that the same images would have from files."""
    if x.ndim != 4:
        raise InputError(f"data.image_size is for images, and {source} has records of shape {x.shape[1:]}.")
    if x.shape[2:] == (side, side):
        return x
    _require_fit(source, len(x), x.shape[1] * x.itemsize, (side, side))
    out = np.empty((*x.shape[:2], side, side), x.dtype)
    for at in np.ndindex(x.shape[:2]):
        out[at] = _planes(Image.fromarray(x[at]), (side, side))[0]
    return out


def _planned_size(source: str, count: int, opened: Opener, side: int | None) -> Size:
    """From a sample, so that a source past the limits is refused before it is decoded."""
    if side:
        size = side, side
    else:
        sizes = []
        for row in np.linspace(0, count - 1, min(count, SURVEYED)).round().astype(int).tolist():
            with opened(row) as image:
                # Pillow turns a TIFF's size itself.
                is_turned = image.format != "TIFF" and image.getexif().get(0x0112) in (5, 6, 7, 8)
                sizes.append((image.height, image.width) if is_turned else image.size)
        side = min(round(statistics.median(math.sqrt(w * h) for w, h in sizes)), LARGEST_CHOSEN_SIDE)
        size = sizes[0] if len(set(sizes)) == 1 else (side, side)
    _require_fit(source, count, 1, size)
    return size


def _require_fit(source: str, count: int, bytes_a_pixel: int, size: Size) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise InputError(
            f"{source}: images of {size[0]}x{size[1]} are past the limit of {MAX_PIXELS} pixels. {SMALLER}"
        )
    require_room(source, count, bytes_a_pixel * math.prod(size), SMALLER)


@contextmanager
def _opened(file: Path, side: int | None) -> Iterator[Image.Image]:
    """Pillow decodes late, so whatever goes wrong while the image is open is the file's fault."""
    try:
        with Image.open(file, formats=FORMATS) as image:
            if side:
                # A JPEG decodes several times faster at a fraction of its size.
                image.draft(None, (2 * side, 2 * side))
            if math.prod(image.size) > MAX_DECODED_PIXELS:
                raise ValueError(
                    f"{image.width}x{image.height} is past the limit of {MAX_DECODED_PIXELS} pixels"
                )
            yield image
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file} is damaged, or is none of {', '.join(FORMATS)}. Convert or remove it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"{file} cannot be read: {reason}. Mend or remove it.") from error


def _plain(image: Image.Image) -> Image.Image:
    """As a viewer shows it: upright, on white, and in 8-bit grey or RGB."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode[0] in "IF":
        # Pillow's own conversion cuts these off at 255.
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise InputError(
                f"an image's values run from {values.min():g} to {values.max():g}, outside 0..{white}"
            )
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _planes(image: Image.Image, size: Size) -> Array:
    pixels = np.asarray(image if image.size == size else image.resize(size, Image.Resampling.BILINEAR))
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
