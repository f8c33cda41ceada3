"""Turns an image cell, which is a path or the file's bytes, into a picture in RGB."""

import base64
import binascii
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import first_line
from polytask.core.text import DATA_URI
from polytask.pretrained.store import library

FORMATS = ("PNG", "JPEG", "WEBP")
IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF")  # bytes that start otherwise are text
MOST_BYTES = 100_000_000
MOST_PIXELS = 80_000_000
MOST_ASPECT = 50  # the long side over the short one; resizing by the short side would blow it up
ORIENTATION = 0x0112  # the EXIF tag
ALL_LEVELS = (0, 2**16 - 1)
# Pillow keeps only the high byte of 16-bit colour. Told that a PNG has the layout on the right, it gives the low byte.
LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
NEARLY_WHITE = 240

File = str | bytes  # a path, a data URI, or the file's bytes
Cell = File | tuple[str, File]  # with the folder that a path starts from, unless that is the working one


class PictureError(Exception):
    """Its message goes on from "the image ..."."""


def _folder_and_file(cell: Cell) -> tuple[str, File]:
    return cell if isinstance(cell, tuple) else (str(Path.cwd()), cell)


def path_in(file: File) -> str | None:
    """Returns the path that a cell holds, or None if it holds the image itself."""
    if isinstance(file, bytes):
        return None if file.startswith(IMAGE_STARTS) else file.decode(errors="replace").strip()
    return None if file.startswith(DATA_URI) else file


def content_of(cell: Cell) -> bytes:
    folder, file = _folder_and_file(cell)
    if (text := path_in(file)) is None:
        try:
            return file if isinstance(file, bytes) else base64.b64decode(file.partition(",")[2], validate=True)
        except (binascii.Error, ValueError):
            raise PictureError("is not valid base64. Encode the file again") from None
    if re.match(r"\w\w+://", text):
        raise PictureError("is a URL, and polytask fetches none. Download the file, and give its path")
    try:
        path = Path(folder, Path(text).expanduser())
        if not path.is_file():
            raise PictureError(f"is no file in {folder}. Mend its path, or leave the cell empty")
        if path.stat().st_size > MOST_BYTES:
            raise PictureError(f"has over {MOST_BYTES // 10**6} MB. Scale it down")
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise PictureError(
            f"cannot be read ({first_line(error)[:80]}). Mend its path, or leave the cell empty"
        ) from None


def title_of(cell: Cell) -> str:
    path = path_in(_folder_and_file(cell)[1])
    return "the image" if path is None else f"the image {path[:200]!r}"


def decoded(content: bytes, levels: Sequence[int] | None = ALL_LEVELS) -> Any:
    """Returns the picture in RGB, turned as its EXIF says, and on a plain background where it is transparent.

    `levels` are the values of a 16-bit picture that become black and white. None is for a model without
    `Rules.reads_backbones_whole`, which keeps the high byte, and whose background is always white.
    """
    image = library("PIL.Image", "images")
    with _opened(content) as opened:
        if levels and _has_16_bits(opened):
            picture = image.fromarray(_in_8_bits(*_values_and_alpha(opened, content), levels))
        elif opened.mode.startswith("I"):
            picture = image.fromarray((np.asarray(opened) >> 8).astype(np.uint8))
        else:
            picture = opened
        if picture.has_transparency_data:
            picture = picture.convert("RGBA")
            background = "black" if levels and _is_white_on_nothing(picture) else "white"
            picture = image.alpha_composite(image.new("RGBA", picture.size, background), picture)
        return _upright(picture.convert("RGB"), opened)


def levels_for(fitted: Mapping[str, Any], reading: Mapping[str, Any]) -> Sequence[int] | None:
    """Returns the `levels` of a column, from what was fitted to it and from its backbone's `reading`."""
    return (fitted.get("levels") or ALL_LEVELS) if "pooling" in reading else None


def levels_in(cells: Iterable[Cell]) -> list[int] | None:
    """Returns the `levels` that suit the 16-bit pictures of a column, if it has any.

    Cameras and scanners fill only some of the 16 bits. All pictures share one range, so a darker one stays darker.
    """
    ranges = []
    for cell in cells:
        with suppress(PictureError), _opened(content := content_of(cell)) as picture:  # encoding names a bad cell's row
            if _has_16_bits(picture) and (found := _range_of(_values_and_alpha(picture, content)[0])):
                ranges.append(found)
    if not ranges:
        return None
    lows, highs = np.array(ranges, np.int64).T
    # An underexposed or overexposed picture, far from nearly all others, does not count.
    usual_low, usual_high = np.quantile(lows, 0.02, method="higher"), np.quantile(highs, 0.98, method="lower")
    reach = 3 * (usual_high - usual_low) if usual_high > usual_low else ALL_LEVELS[1]
    low, high = int(lows[lows >= usual_low - reach].min()), int(highs[highs <= usual_high + reach].max())
    if low <= 3 * (high - low) or low == high:
        return [0, 2 ** max(high.bit_length(), 1) - 1]
    # The values lie far from 0, as those of CT and thermal cameras do. Round ends let the folds of a run agree on them.
    step = 2 ** max((high - low).bit_length() - 2, 0)
    return [(low // step - 1) * step, (high // step + 2) * step]


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    """Opens a picture, and checks its size before it is decoded. Whatever goes wrong within is a `PictureError`."""
    image = library("PIL.Image", "images")
    too_large = PictureError(
        f"has over {MOST_PIXELS // 10**6} million pixels, or one side {MOST_ASPECT} times the other. Scale or crop it"
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = image.open(io.BytesIO(content), formats=FORMATS)
            if picture.width * picture.height > MOST_PIXELS or max(picture.size) > MOST_ASPECT * min(picture.size):
                raise too_large
            yield picture
    except (PictureError, image.DecompressionBombError):
        raise too_large from None
    except Exception:  # damage shows as nearly any kind
        raise PictureError("is damaged, or no PNG, JPEG or WebP file. Replace it, or leave the cell empty") from None


def _upright(picture: Any, opened: Any) -> Any:
    """Turns a picture as its file's EXIF says. Only the orientation is read, and a damaged one turns nothing."""
    picture.info.clear()
    with suppress(Exception):  # damage shows as nearly any kind
        picture.getexif()[ORIENTATION] = opened.getexif().get(ORIENTATION)
        return library("PIL.ImageOps", "images").exif_transpose(picture)
    return picture


def _has_16_bits(opened: Any) -> bool:
    return bool(opened.mode.startswith("I") or (opened.format == "PNG" and opened.tile[0].args in LOW_BYTES))


def _values_and_alpha(opened: Any, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns a 16-bit PNG's values [height, width, 1 or 3], and its opacity in bytes [height, width]."""
    layout = opened.tile[0].args
    pixels = np.atleast_3d(np.asarray(opened))
    values = pixels[..., :3].astype(np.uint16)
    if layout in LOW_BYTES:
        again = library("PIL.Image", "images").open(io.BytesIO(content), formats=FORMATS)
        again.tile = [tile._replace(args=LOW_BYTES[layout]) for tile in again.tile]
        low_bytes = np.asarray(again)
        values = values << 8 | (low_bytes[..., 1:2] if layout == "LA;16B" else low_bytes[..., :3])
    if pixels.shape[2] == 4:
        return values, pixels[..., 3]
    is_transparent = (values == np.array(opened.info.get("transparency", -1))).all(2)
    return values, np.where(is_transparent, np.uint8(0), np.uint8(255))


def _in_8_bits(values: np.ndarray, alpha: np.ndarray, levels: Sequence[int]) -> np.ndarray:
    """Returns bytes [height, width, RGBA]."""
    byte_of = np.interp(np.arange(2**16), levels, (0, 255)).round().astype(np.uint8)
    return np.dstack([np.broadcast_to(byte_of[values], (*alpha.shape, 3)), alpha])


def _range_of(values: np.ndarray) -> tuple[int, int] | None:
    """Returns the lowest and highest value that two neighbouring pixels reach, so that a dead or hot one is ignored.

    Nor do the two ends of the scale, which are a border or a caption. None if it has nothing else.
    """
    left, right = values[:, :-1], values[:, 1:]
    lower, higher = np.minimum(left, right), np.maximum(left, right)
    counts = (lower > ALL_LEVELS[0]) & (higher < ALL_LEVELS[1])
    if not counts.any():
        return None
    low, high = sorted((int(higher[counts].min()), int(lower[counts].max())))
    return low, high


def _is_white_on_nothing(picture: Any) -> bool:
    """Tells whether all that shows of it would vanish on white, as a white icon does."""
    pixels = np.asarray(picture)
    visible = pixels[pixels[..., 3] > 0, :3]
    return bool(visible.size and visible.min() >= NEARLY_WHITE)
