"""From an image cell, which is a path or the file's bytes, to a picture in RGB."""

import base64
import binascii
import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import first_line
from polytask.core.text import DATA_URI, ITEM_SEPARATOR
from polytask.pretrained.store import library

FORMATS = ("PNG", "JPEG", "WEBP")
MOST_BYTES = 100_000_000
MOST_PIXELS = 80_000_000
MOST_ASPECT = 50  # the long side over the short one; resizing by the short side would blow it up


class PictureError(Exception):
    """Its message goes on from "the image ..."."""


def content_of(cell: str) -> bytes:
    """A cell is the table's folder and `ITEM_SEPARATOR`, then a path or a data URI."""
    folder, _, text = cell.partition(ITEM_SEPARATOR)
    if text.startswith(DATA_URI):
        try:
            return base64.b64decode(text.partition(",")[2], validate=True)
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


def title_of(cell: str) -> str:
    text = cell.partition(ITEM_SEPARATOR)[2]
    return "the image" if text.startswith(DATA_URI) else f"the image {text[:200]!r}"


def decoded(content: bytes) -> Any:
    """Turned as its EXIF says, and with white where it is transparent. Its size is checked before it is decoded."""
    image, operations = library("PIL.Image", "images"), library("PIL.ImageOps", "images")
    too_large = PictureError(
        f"has over {MOST_PIXELS // 10**6} million pixels, or one side {MOST_ASPECT} times the other. Scale or crop it"
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = image.open(io.BytesIO(content), formats=FORMATS)
            if picture.width * picture.height > MOST_PIXELS or max(picture.size) > MOST_ASPECT * min(picture.size):
                raise too_large
            picture = operations.exif_transpose(picture)
        if picture.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip
            picture = image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        if picture.has_transparency_data:
            picture = image.alpha_composite(image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert("RGB")
    except image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError):
        raise PictureError("is damaged, or no PNG, JPEG or WebP file. Replace it, or leave the cell empty") from None
