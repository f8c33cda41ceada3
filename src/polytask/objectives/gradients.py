"""Registers TorchJD's ways to combine the tasks' gradients on the shared parameters (`gradients=`).

A method maps a Jacobian [tasks, parameters] to one gradient. `sum` needs no Jacobian, and is None.
"""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, cast

from torch import Tensor

from polytask.core.errors import PolytaskError, first_line
from polytask.core.registry import Registry
from polytask.core.settings import Count, Positive, Record, Strength

Aggregator = Callable[[Tensor], Tensor]

GRADIENTS: Registry[Aggregator | None] = Registry("gradients", __name__)
"""The options of `gradients=`: functions that return a map from `[tasks, parameters]` to `[parameters]`."""


class GradientOptions(Record):
    """Holds the `gradients.` settings that every method takes."""

    wrt: Literal["parameters", "features"] = "parameters"  # what the tasks' gradients are taken with respect to


def _torchjd(name: str, extra: str = "gradients", **settings: Any) -> Aggregator:
    try:
        aggregator: Aggregator = getattr(importlib.import_module("torchjd.aggregation"), name)(**settings)
    except (ImportError, AttributeError) as error:
        raise PolytaskError(
            f'{name} needs the {extra} extra ({first_line(error)}). In a checkout: pip install ".[{extra}]"'
        ) from None
    return aggregator


@GRADIENTS.register("sum")
def plain_sum() -> None:
    """Takes the gradient of the total loss, in one backward pass."""


@GRADIENTS.register("pcgrad")
def pcgrad() -> Aggregator:
    """Projects each gradient off those that it conflicts with, and sums them (Yu et al. 2020)."""
    return _torchjd("PCGrad")


@GRADIENTS.register("mgda")
def mgda(*, max_iters: Count = 100) -> Aggregator:
    """Takes the shortest vector in the gradients' convex hull (Sener and Koltun 2018)."""
    return _torchjd("MGDA", max_iters=max_iters)


@GRADIENTS.register("upgrad")
def upgrad() -> Aggregator:
    """Averages the gradients' projections onto their dual cone (Quinton and Rey 2024). Its solver is GPL."""
    return _torchjd("UPGrad", extra="upgrad")


@GRADIENTS.register("cagrad")
def cagrad(*, c: Strength = 0.4) -> Aggregator:
    """Takes the best worst-case descent within `c` times the mean gradient's length of it (Liu et al. 2021)."""
    return _torchjd("CAGrad", c=c)


@GRADIENTS.register("imtl")
def imtl() -> Aggregator:
    """Takes the direction with equal projections onto every task's unit gradient (IMTL-G, Liu et al. 2021)."""
    return _torchjd("IMTLG")


@GRADIENTS.register("aligned")
def aligned() -> Aggregator:
    """Makes the Jacobian's singular values equal, and takes the mean gradient (Senushkin et al. 2023)."""
    return _torchjd("AlignedMTL")


@GRADIENTS.register("graddrop")
def graddrop() -> Aggregator:
    """Keeps one sign for each parameter, drawn by how much the tasks agree (Chen et al. 2020)."""
    return _torchjd("GradDrop")


@GRADIENTS.register("nash")
def nash(*, max_norm: Positive = 1.0) -> Aggregator:
    """Takes the Nash bargaining solution (Navon et al. 2022). Its solver is built for a number of tasks."""
    solver = cache(lambda tasks: _torchjd("NashMTL", n_tasks=tasks, max_norm=max_norm))
    solver(2)

    def afresh(matrix: Tensor) -> Tensor:
        """Resets the solver, which would start from its last solution, perhaps that of other tasks."""
        cast(Any, solver(len(matrix))).reset()
        return solver(len(matrix))(matrix)

    return afresh


@GRADIENTS.register("config")
def conflict_free() -> Aggregator:
    """Takes the direction at the same angle to every gradient (ConFIG, Liu, Chu and Thuerey 2025)."""
    return _torchjd("ConFIG")


@GRADIENTS.register("fairgrad")
def fairgrad(*, alpha: Positive = 2.0) -> Aggregator:
    """Gives the tasks alpha-fair shares of the descent (Ban and Ji 2024)."""
    return _torchjd("FairGrad", alpha=alpha)
