"""A problem as a matrix with named columns, and its labels as numbers to fit by least squares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from polytask.columns.base import role_named
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.features import Feature
from polytask.learners.solved.base import Problem
from polytask.linear.grams import Cells
from polytask.schema import Schema
from polytask.tables.design import Design
from polytask.tables.transform import Transform

MOST_CELLS = 2_000_000_000
BLOCK = 8192
SLACK = 5  # training ranges outside that range, past which `clip=typos` takes a number for a mistake
TIME_SLACK = 100  # since times are expected to go on
LONG_TAIL = 5  # standard deviations


@dataclass(frozen=True)
class Matrix:
    design: Design
    x: np.ndarray  # [N, d] float32
    names: list[str]


def matrix_of(problem: Problem) -> Matrix:
    """Turns the training rows into plain numbers. A category becomes marks of 0 or 1.

    Numbers get mean 0 and deviation 1, unless `model.scale=false` leaves them as they are in the file.

    Args:
        problem: What the learner was given.

    Returns:
        `x` [N, width], the `names` of its columns, and the `design` that makes such a matrix of other rows.

    Example:
        ```python
        matrix = matrix_of(problem)
        module.design = matrix.design
        ```
    """
    inputs = problem.rows.inputs
    numbers = problem.transform.of("numeric")
    levels = problem.options.levels
    gaps = inputs.numeric.isnan().any(0).nonzero().flatten().tolist()
    design = Design(problem.schema, levels, gaps, problem.options.clip)
    if inputs.rows * design.width > MOST_CELLS or not design.width:
        raise PolytaskError(
            f"This model would read {inputs.rows:,} rows of {design.width:,} columns; it takes from 1 to "
            f"{MOST_CELLS:,} cells. Change model.levels or the inputs, or use a neural model."
        )
    if problem.options.scale:
        filled = inputs.numeric.nan_to_num().double()
        center = filled.mean(0)
        scale = (filled - filled.mean(0)).square().mean(0).sqrt()
    else:
        center, scale = (
            torch.tensor([[-number.center / number.scale, 1 / number.scale] for number in numbers], dtype=torch.float64)
            .view(-1, 2)
            .T
        )
    design.center[: len(numbers)] = center
    design.scale[: len(numbers)] = scale.where(scale > 0, 1)
    x = np.empty((inputs.rows, design.width), np.float32)
    for at in range(0, inputs.rows, BLOCK):
        x[at : at + BLOCK] = design(inputs.take(slice(at, at + BLOCK))).numpy()
    if design.bounds is not None:
        design.bounds[:] = torch.tensor(np.stack([x.min(0), x.max(0)]))
    if design.slack is not None:
        design.slack[: len(numbers)] = torch.tensor(
            [_slack(feature, x[:, at], problem.transform) for at, feature in enumerate(numbers)]
        )

    if cut := [repr(feature.column) for feature in problem.transform.features if feature.slots > levels + 1]:
        warn(f"Only the {levels} commonest values of {listing(cut, 5)} get a column. model.levels keeps more.")
    return Matrix(design, x, design.names)


def design_for(schema: Schema, settings: dict[str, Any]) -> Design:
    """Builds the module that turns `Inputs` into a matrix [B, width], for a stored model to load its numbers into.

    Args:
        schema: The model's.
        settings: The `settings` of the design that `matrix_of` gave.

    Example:
        ```python
        self.design = design_for(schema, design)
        x = self.design(inputs)
        ```
    """
    return Design(schema, **settings)


def _slack(feature: Feature, column: np.ndarray, transform: Transform) -> float:
    """Says how far past its training range a number is followed: not at all where a long tail sets the slope."""
    key, span = transform.conventions.key, float(np.ptp(column))
    orders_rows = transform.split_by == "time" and key(feature.column) == key(transform.split_column or "")
    if orders_rows or role_named(feature.role).cell_type == "time":
        return TIME_SLACK * span
    return 0.0 if np.abs(column - column.mean()).max() > LONG_TAIL * column.std() else SLACK * span


@dataclass(frozen=True)
class Labels:
    """An output is a regression target, a binary one as 0 or 1, or a class's indicator. Task o G + g is output o in group g."""

    cells: Cells
    outputs: list[str]
    gain: np.ndarray  # [O], with `offset`, from what is fitted to a network's scaled values
    offset: np.ndarray


def labels_of(problem: Problem, x: np.ndarray) -> Labels:
    rows = problem.rows
    groups = problem.schema.group_count
    raw = not problem.options.scale
    columns, owners, names, units = [], [], [], []
    for at, target in enumerate(problem.schema.targets):
        columns.append(target.label_matrix(rows.labels[:, at].double().numpy()))
        owners += [at] * target.width
        names += [target.name + suffix for suffix in target.main_columns]
        units += [(target.scale, target.mean) if raw else (1, 0)] * target.width
    scale, mean = np.array(units, float).T
    weights = (rows.weights * rows.observed).numpy()[:, owners]
    output, row = np.nonzero(weights.T > 0)
    y = (np.hstack(columns) * scale + mean)[row, output]
    task = output * groups + rows.inputs.group.numpy()[row]
    return Labels(
        Cells(x, row, task, y, weights[row, output].astype(float), len(names) * groups), names, 1 / scale, -mean / scale
    )
