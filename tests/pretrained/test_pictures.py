"""From a file's bytes to a picture: depth, transparency and EXIF."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from backbones import encoded, fit_images, photos, vectors_of
from PIL import Image

from polytask.pretrained.pictures import decoded

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
UPRIGHT = np.dstack([GREY] * 3)


def deep_png(values, transparent=None):
    """A PNG with 16 bits in each of 1 to 4 channels, which Pillow cannot write."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    height, width, channels = (values := np.atleast_3d(values)).shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0))
    key = b"" if transparent is None else chunk(b"tRNS", np.array(transparent, ">u2").tobytes())
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + header + key + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def turned():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F], exif[0x011A] = 6, "a maker", 72.0
    return exif.tobytes()


def test_grey_alpha_and_rotation_become_plain_rgb():
    deep, opaque = GREY.astype(int) * 257, np.full(GREY.shape, 65535)
    for content in (
        encoded(Image.fromarray(GREY)),
        encoded(Image.fromarray(UPRIGHT), "WEBP", lossless=True),
        encoded(Image.fromarray(np.rot90(GREY)), "JPEG", exif=turned(), quality=100),
        encoded(Image.fromarray(np.rot90(deep).astype(np.uint16)), exif=turned()),
        encoded(Image.fromarray(UPRIGHT).convert("CMYK"), "JPEG", quality=100),
        encoded(Image.fromarray(np.dstack([0 * UPRIGHT, 255 - GREY]))),  # black, on white that shows through
        encoded(Image.fromarray(np.dstack([0 * UPRIGHT + 255, GREY]))),  # white, which needs black behind it
        *(deep_png(np.dstack(layers)) for layers in ([deep], [deep, opaque], [deep] * 3, [deep] * 3 + [opaque])),
    ):
        np.testing.assert_allclose(np.asarray(decoded(content), int), UPRIGHT, atol=2)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_transparent_value_of_a_16_bit_picture_is_white(channels):
    content = deep_png(np.dstack([GREY.astype(int) * 257] * channels), [2570] * channels)
    np.testing.assert_array_equal(decoded(content), np.where(UPRIGHT == 10, 255, UPRIGHT))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_never_keeps_a_picture_from_being_read(kind):
    random, picture = np.random.default_rng(0), Image.fromarray(UPRIGHT)
    sizes = set()
    for _ in range(300):
        exif = np.frombuffer(turned(), np.uint8).copy()
        exif[random.integers(6, len(exif), 2)] = random.integers(0, 13, 2)
        sizes.add(decoded(encoded(picture, kind, exif=exif[: random.integers(8, 3 * len(exif))].tobytes())).size)
    assert sizes == {(4, 6), (6, 4)}  # turned wherever the orientation has survived


def scans(low, span, channels, rows=80):
    """`green` is each picture's brightness. One picture is overexposed, and all have a hot pixel and a black border."""
    random = np.random.default_rng(0)
    brightness = random.random(rows)
    values = low + span * (0.9 * brightness[:, None, None, None] + 0.1 * random.random((rows, 20, 20, channels)))
    values[:, 5, 5] = values[0] = 65000
    values[:, :2] = 0
    if channels % 2 == 0:
        values[..., -1] = 65535
    green = np.where(np.arange(rows), brightness, np.nan)
    return pd.DataFrame({"photo": list(map(deep_png, values)), "red": brightness > 0.5, "green": green})


@pytest.mark.parametrize(
    ("low", "span", "channels"), [(0, 200, 1), (0, 4000, 3), (32_000, 150, 1), (0, 100, 2), (0, 65_000, 4)]
)
def test_16_bit_pictures_keep_their_brightness_whatever_part_of_the_range_they_fill(vit, low, span, channels):
    frame = scans(low, span, channels)
    model = fit_images(vit, frame, model="ridge")
    black, white = model.transform.features[0].fitted["levels"]
    assert black <= low + 0.05 * span and low + 0.95 * span <= white <= black + 3 * span
    assert model.metrics["test"]["green"]["r2"] > 0.5
    np.testing.assert_allclose(model.predict(frame[5:6]).green, model.predict(frame).green[5], atol=1e-6)


def test_8_bit_values_in_16_bit_files_are_the_8_bit_pictures(vit):
    frame = photos(60)[1:]
    deep = frame.assign(photo=[deep_png(np.asarray(decoded(content))) for content in frame.photo])
    expected = vectors_of(fit_images(vit, frame, model="ridge"), frame)
    np.testing.assert_allclose(vectors_of(fit_images(vit, deep, model="ridge"), deep), expected, atol=1e-5)
