"""Defines the base classes of the modules through which networks and linear models read one input."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class LayerOptions:
    """Holds the settings of `encoder=tabular`. There are `copies` independent encoders in one.

    Example:
        ```python
        weights = nn.Parameter(torch.randn(options.copies * options.embedding, len(features)))
        ```
    """

    copies: int
    embedding: int
    bins: int
    sparse: bool
    smooth: bool = False
    frequencies: int = 0
    categorical: tuple[str, ...] = ()  # the columns of that input, in order


class InputLayer(nn.Module):
    """Embeds one input: from its transposed tensor `[columns, B]` to any shape that reshapes to `[copies, width, B]`.

    Every parameter's first axis must split evenly among the copies.

    Attributes:
        width: How many numbers each copy gives for a row.

    Example:
        ```python
        class Squares(InputLayer):
            def __init__(self, columns: int, copies: int):
                super().__init__()
                self.width, self.copies = columns, copies

            def forward(self, x):
                return x.square().expand(self.copies, -1, -1)
        ```
    """

    width: int

    def prepare(self, training: Tensor) -> None:
        """Fills buffers from the training rows `[N, columns]`, once, before training."""


class SharingLayer(InputLayer):
    """Embeds features that are `like` a categorical column.

    It is called with its own tensor, the categorical input's layer, and what that layer gave for the rows.
    """


class PlainColumns(nn.Module):
    """Shows one input to linear models. It maps `[B, columns]` to `[B, len(names)]`, without NaN."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names = names

    def forward(self, x: Tensor) -> Tensor:
        return x.masked_fill(x.isnan(), 0)


class Unchanged(InputLayer):
    def __init__(self, columns: int, copies: int) -> None:
        super().__init__()
        self.width, self.copies = columns, copies

    def forward(self, x: Tensor) -> Tensor:
        return x.masked_fill(x.isnan(), 0).expand(self.copies, -1, -1)
