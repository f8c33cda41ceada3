"""Registers the plain sum, and those of TorchJD's methods that remember nothing between steps."""

from functools import cache
from typing import Any, cast

from torch import Tensor

from polytask.core.settings import Count, Positive, Strength
from polytask.objectives.gradients.base import GRADIENTS, Aggregator, from_torchjd


@GRADIENTS.register("sum")
def plain_sum() -> None:
    """Takes the gradient of the total loss, in one backward pass."""


@GRADIENTS.register("pcgrad")
def pcgrad() -> Aggregator:
    """Projects each gradient off those that it conflicts with, and sums them (Yu et al. 2020)."""
    return from_torchjd("PCGrad")


@GRADIENTS.register("mgda")
def mgda(*, max_iters: Count = 100) -> Aggregator:
    """Takes the shortest vector in the gradients' convex hull (Sener and Koltun 2018)."""
    return from_torchjd("MGDA", max_iters=max_iters)


@GRADIENTS.register("upgrad")
def upgrad() -> Aggregator:
    """Averages the gradients' projections onto their dual cone (Quinton and Rey 2024). Its solver is GPL."""
    return from_torchjd("UPGrad", extra="upgrad")


@GRADIENTS.register("cagrad")
def cagrad(*, c: Strength = 0.4) -> Aggregator:
    """Takes the best worst-case descent within `c` times the mean gradient's length of it (Liu et al. 2021)."""
    return from_torchjd("CAGrad", c=c)


@GRADIENTS.register("imtl")
def imtl() -> Aggregator:
    """Takes the direction with equal projections onto every task's unit gradient (IMTL-G, Liu et al. 2021)."""
    return from_torchjd("IMTLG")


@GRADIENTS.register("aligned")
def aligned() -> Aggregator:
    """Makes the Jacobian's singular values equal, and takes the mean gradient (Senushkin et al. 2023)."""
    return from_torchjd("AlignedMTL")


@GRADIENTS.register("graddrop")
def graddrop() -> Aggregator:
    """Keeps one sign for each parameter, drawn by how much the tasks agree (Chen et al. 2020)."""
    return from_torchjd("GradDrop")


@GRADIENTS.register("nash")
def nash(*, max_norm: Positive = 1.0) -> Aggregator:
    """Takes the Nash bargaining solution (Navon et al. 2022). Its solver is built for a number of tasks."""
    solver = cache(lambda tasks: from_torchjd("NashMTL", n_tasks=tasks, max_norm=max_norm))
    solver(2)

    def afresh(matrix: Tensor) -> Tensor:
        """Resets the solver, which would start from its last solution, perhaps that of other tasks."""
        cast(Any, solver(len(matrix))).reset()
        return solver(len(matrix))(matrix)

    return afresh


@GRADIENTS.register("config")
def conflict_free() -> Aggregator:
    """Takes the direction at the same angle to every gradient (ConFIG, Liu, Chu and Thuerey 2025)."""
    return from_torchjd("ConFIG")


@GRADIENTS.register("fairgrad")
def fairgrad(*, alpha: Positive = 2.0) -> Aggregator:
    """Gives the tasks alpha-fair shares of the descent (Ban and Ji 2024)."""
    return from_torchjd("FairGrad", alpha=alpha)
