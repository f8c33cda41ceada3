"""Turns a backbone's features into rows and back. Each position, which is a token or a pixel, is a row.

A user's tensors are `[B, D]`, `[B, L, D]` or `[B, D, h, w]`. Ours have the width first, `[D, B, *grid]`, so that
`flatten(1)` gives the rows `[D, N]` that every architecture and kind of task takes.
"""

from collections.abc import Sequence

from torch import Tensor, nn


def width_of(features: Tensor) -> int:
    return features.shape[_width_axis(features)]


def width_first(features: Tensor) -> Tensor:
    return features.movedim(_width_axis(features), 0)


def batch_first(positions: Tensor) -> Tensor:
    """Reverses `width_first`."""
    return positions.movedim(0, _width_axis(positions))


def is_map(features: Tensor) -> bool:
    """Says whether the positions are the pixels of a picture or a volume. That reads the same in both orders."""
    return features.ndim > 3


def resized(positions: Tensor, grid: Sequence[int]) -> Tensor:
    """Interpolates a map `[D, B, h, w]` to another height and width."""
    if positions.shape[2:] == tuple(grid):
        return positions
    return nn.functional.interpolate(positions, tuple(grid), mode="bilinear" if len(grid) == 2 else "trilinear")


def _width_axis(features: Tensor) -> int:
    return 2 if features.ndim == 3 else 1
