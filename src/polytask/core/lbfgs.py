"""Fits a few numbers by L-BFGS."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def minimize(loss: Callable[[], Tensor], parameters: Sequence[Tensor], tolerance: float = 1e-9) -> None:
    """Changes `parameters` in place, until the loss or the step changes by less than `tolerance`."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=100, tolerance_change=tolerance, line_search_fn="strong_wolfe")

    def with_gradient() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(with_gradient)
