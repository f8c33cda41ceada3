"""Generates regression tasks whose relatedness is a setting, after the MMoE paper (Ma et al. 2018)."""

import math
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from polytask.core.errors import PolytaskError
from polytask.core.settings import Count, Natural, Strength
from polytask.tables.catalogue import DATASETS

WIDTH = 100
NORM = 1.0  # c, which makes w.x standard normal
SINES = 10  # m
NOISE = 0.1  # the standard deviation


@DATASETS.register("synthetic")
def synthetic(
    *,
    correlation: Annotated[float, Field(ge=-1, le=1, allow_inf_nan=False)] = 0.5,
    rows: Count = 10_000,
    task_count: Annotated[int, Field(ge=1, le=WIDTH)] = 2,
    sine_scale: Strength = 1.0,
    seed: Natural = 0,
) -> dict[str, Any]:
    """Draws y_k = w_k.x + sum_(i=1..m) sin(alpha_i w_k.x + beta_i) + N(0, 0.1^2), for x ~ N(0, I) in 100 dimensions.

    Every w_k has length c = 1, and any two have the cosine `correlation`. The m = 10 pairs alpha_i, beta_i
    are drawn from N(0, sine_scale^2) and shared by all tasks. One seed gives the same x, alpha, beta and
    noise at every correlation.
    """
    weights, alpha, beta = parameters(correlation, task_count, sine_scale, seed)
    x = np.random.default_rng([seed, 1]).standard_normal((rows, WIDTH))
    linear = x @ weights.T
    y = linear + np.random.default_rng([seed, 2]).normal(0, NOISE, linear.shape)
    for frequency, phase in zip(alpha, beta, strict=True):
        y += np.sin(frequency * linear + phase)
    inputs = [f"x{index:02}" for index in range(WIDTH)]
    labels = [f"y{task}" for task in range(1, task_count + 1)]
    return {
        "path": pa.table([*x.T, *y.T], names=inputs + labels),
        "tasks": [{"name": name, "kind": "regression"} for name in labels],
        "drop": labels,  # so that no label is an input when data.targets names only some
    }


def parameters(
    correlation: float, task_count: int, sine_scale: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the weights [T, 100], alpha [m] and beta [m]."""
    rng = np.random.default_rng([seed, 0])
    basis = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0].T
    alpha, beta = rng.normal(0, sine_scale, (2, SINES))
    return NORM * _unit_vectors(correlation, task_count) @ basis[:task_count], alpha, beta


def _unit_vectors(cosine: float, count: int) -> np.ndarray:
    """Returns rows with this pairwise cosine p: (1, 0, ...), (p, sqrt(1 - p^2), 0, ...) and so on.

    They are the Cholesky factor of (1 - p) I + p 11', written out because both ends of p's range are singular.
    """
    if 1 + (count - 1) * cosine < -1e-12:
        raise PolytaskError(
            f"{count} tasks cannot all have data.correlation={cosine} with one another: the least is -1/{count - 1}. "
            "Raise it, or lower data.task_count."
        )
    vectors = np.zeros((count, count))
    for index in range(count):
        used = vectors[index] @ vectors[index]
        vectors[index, index] = rest = math.sqrt(max(1 - used, 0))
        vectors[index + 1 :, index] = (cosine - used) / rest if rest else 0
    return vectors
