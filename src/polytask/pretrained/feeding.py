"""Turns raw texts and pictures into the input of a backbone inside an ONNX graph.

An export's script has a copy of this code, so it may use neither PyTorch nor transformers. It imports `tokenizers` and
Pillow only for a model that needs them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from polytask.core.batch import PADDING
from polytask.pretrained.pictures import PictureError, content_of, decoded, levels_for, title_of


class Feeder:
    """Prepares cells for one backbone. Its `recipe` is JSON, and is stored with the export."""

    input: ClassVar[str]  # the name of the graph's input
    package: ClassVar[str]  # that it needs, as pip calls it
    help: ClassVar[str] = ""  # lines for the script's header, on what a cell may be

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self.recipe = recipe

    def read(self, cell: Any, fitted: Mapping[str, Any]) -> Any:
        """Reads a cell that is not missing, with what was `fitted` to its column. A bad one is a ValueError."""
        raise NotImplementedError

    def stacked(self, cells: Sequence[Any]) -> np.ndarray:
        """Joins what `read` gave into an array [cells, ...]. None is a missing cell."""
        raise NotImplementedError


class TextFeeder(Feeder):
    """Gives tokens [cells, length], filled up to the longest text."""

    input, package = "tokens", "tokenizers"

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        from tokenizers import Tokenizer

        super().__init__(recipe)
        self.tokenizer = Tokenizer.from_str(recipe["tokenizer"])

    def read(self, cell: Any, fitted: Mapping[str, Any]) -> Any:
        text = self.recipe["prompt"] + cell[: self.recipe["characters"]]
        return self.tokenizer.encode(text, add_special_tokens=self.recipe["special_tokens"]).ids

    def stacked(self, cells: Sequence[Any]) -> np.ndarray:
        texts = [tokens or [] for tokens in cells]
        table = np.full((len(texts), max([self.recipe["least_length"], *map(len, texts)])), PADDING, np.int32)
        for row, tokens in zip(table, texts, strict=True):
            row[: len(tokens)] = tokens
        return table


class PictureFeeder(Feeder):
    """Gives bytes [cells, 3, size, size]: each picture is resized, and then a square is cut from its middle."""

    input, package = "pixels", "Pillow"
    help = "A picture is a PNG, JPEG or WebP file: its bytes, a data URI, or its path from the working folder.\n"

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        from PIL.Image import Resampling

        super().__init__(recipe)
        self.resampling = Resampling(recipe["resampling"])

    def read(self, cell: Any, fitted: Mapping[str, Any]) -> Any:
        try:
            return self.pixels(decoded(content_of(cell), levels_for(fitted, self.recipe["reading"])))
        except PictureError as error:
            raise ValueError(f"{title_of(cell)} {error}") from None

    def pixels(self, picture: Any) -> np.ndarray:
        size, short_side = self.recipe["reading"]["size"], self.recipe["short_side"]
        width, height = (
            int(short_side * side / min(picture.size)) if self.recipe["keeps_aspect"] else short_side
            for side in picture.size
        )
        left, top = (width - size) // 2, (height - size) // 2
        square = picture.resize((width, height), self.resampling).crop((left, top, left + size, top + size))
        return np.asarray(square).transpose(2, 0, 1)[self.recipe["channels"]]

    def stacked(self, cells: Sequence[Any]) -> np.ndarray:
        size = self.recipe["reading"]["size"]
        table = np.zeros((len(cells), 3, size, size), np.uint8)
        for at, pixels in enumerate(cells):
            if pixels is not None:
                table[at] = pixels
        return table
