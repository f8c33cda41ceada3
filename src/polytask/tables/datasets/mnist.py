"""Provides MNIST (LeCun et al. 1998), with a column per pixel."""

import gzip
import math
import struct
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field
from scipy import ndimage

from polytask.core.settings import Count
from polytask.tables.catalogue import DATASETS
from polytask.tables.datasets._download import Download

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
IMAGES = {"train": 60_000, "t10k": 10_000}
SIDE = 28
PIXELS = tuple(f"pixel_{index:03}" for index in range(SIDE * SIDE))  # padded, as inputs are ordered by name


@DATASETS.register("permuted_mnist")
def permuted_mnist(
    *, task_count: Count = 5, train_rows: Annotated[int, Field(ge=1, le=IMAGES["train"])] = 20_000
) -> dict[str, Any]:
    """Gives every task the same images, with the pixels in an order of its own. Task 1 keeps MNIST's order.

    A task has MNIST's first `train_rows` training images, validation rows included, and all its test images.
    """
    orders = np.stack([pixel_order(task) for task in range(1, task_count + 1)])
    images, digits = read_mnist("train")
    return {
        "path": _permuted(images[:train_rows], digits[:train_rows], orders),
        "test_path": _permuted(*read_mnist("t10k"), orders),
        "numeric": PIXELS,
    }


@DATASETS.register("rotated_mnist")
def rotated_mnist(
    *, degrees: float = 30.0, train_rows: Annotated[int, Field(ge=10, le=IMAGES["train"] // 2)] = 10_000
) -> dict[str, Any]:
    """Takes MNIST's first `train_rows` images as the source, and as many others, turned and unlabelled, as the target.

    The test rows are the target's: MNIST's test images, turned.
    """
    images, digits = read_mnist("train")
    return {
        "path": turned(images[:train_rows], digits[:train_rows], 0),
        "target_path": turned(images[-train_rows:], digits[-train_rows:], degrees).drop_columns("digit"),
        "test_path": turned(*read_mnist("t10k"), degrees),
    }


def turned(images: np.ndarray, digits: np.ndarray, degrees: float) -> pa.Table:
    pixels = ndimage.rotate(images.reshape(-1, SIDE, SIDE), degrees, (1, 2), reshape=False, order=1)
    return pa.table([*np.ascontiguousarray(pixels.reshape(len(images), -1).T), digits], names=[*PIXELS, "digit"])


def pixel_order(task: int) -> np.ndarray:
    """Returns the pixel that each column of a task holds. RandomState's stream is the same in every NumPy."""
    return np.arange(len(PIXELS)) if task == 1 else np.random.RandomState(task).permutation(len(PIXELS))


def read_mnist(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images [N, 784] and digits [N] of `train` or `t10k`, as uint8."""
    images = _array(f"{part}-images-idx3-ubyte.gz", (IMAGES[part], SIDE, SIDE))
    return images.reshape(len(images), -1), _array(f"{part}-labels-idx1-ubyte.gz", (IMAGES[part],))


def _array(name: str, shape: tuple[int, ...]) -> np.ndarray:
    def parse(path: Path) -> np.ndarray:
        content = gzip.decompress(path.read_bytes())
        header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)  # 8 stands for unsigned bytes
        if not content.startswith(header) or len(content) != len(header) + math.prod(shape):
            raise ValueError(f"it is not an IDX file of {' x '.join(map(str, shape))} bytes")
        return np.frombuffer(content, np.uint8, offset=len(header)).reshape(shape)

    file = f"mnist/{name}"
    return Download(MIRROR + name, SHA256[name], (file,)).read(file, parse)


def _permuted(images: np.ndarray, digits: np.ndarray, orders: np.ndarray) -> pa.Table:
    """Returns the rows of task 1, then those of task 2, and so on."""
    by_pixel = np.ascontiguousarray(images.T)
    columns = {name: by_pixel[pixels].ravel() for name, pixels in zip(PIXELS, orders.T, strict=True)}
    tasks = np.arange(1, len(orders) + 1).repeat(len(images))
    return pa.table({"task": tasks, "digit": np.tile(digits, len(orders)), **columns})
