"""Lets any solved model learn from bounds, by expectation maximisation (Schmee and Hahn 1979).

Each bound is replaced by the mean of what lies beyond it, given the last fit, until those means settle. The first
guess is a linear model's, since trees alone could not follow a trend past the limit.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from polytask.core.batch import Batch
from polytask.core.bounds import expected, noise_of
from polytask.core.errors import unshown_warnings
from polytask.learners.solved.base import Problem, Solved
from polytask.predictor.modules.trees import tree_columns
from polytask.schema import Schema

MOST_FITS = 5
SETTLED = 0.01  # the mean move of a target's labels, in their deviations
ENOUGH_ROWS = 30  # to measure the noise on the validation rows, which no model has fitted
LINEAR_STEPS = 30
BLOCK = 4096


def solved_with_bounds(solve: Callable[[Problem], Solved], problem: Problem, seconds: float | None) -> Solved:
    targets = [at for at, target in enumerate(problem.schema.targets) if target.has_bounds]
    if not targets:
        return solve(problem)
    given = [problem.rows, *([problem.val.rows] if problem.val else [])]

    def with_labels(filled: list[Batch]) -> Problem:
        return replace(problem, rows=filled[0], val=problem.val and replace(problem.val, rows=filled[1]))

    filled = _filled(given, _linear_guesses(problem.schema, given, targets), targets)
    end = time.perf_counter() + (seconds or math.inf)
    solved = solve(with_labels(filled))
    for _ in range(MOST_FITS - 1):
        firsts = list(solved.schema.offsets[:-1])
        before, filled = filled, _filled(given, [_outputs(solved.module, rows)[:, firsts] for rows in given], targets)
        moves = (filled[0].labels - before[0].labels).abs().sum(0) / given[0].observed.sum(0).clamp_min(1)
        if moves.max() < SETTLED or time.perf_counter() > end:
            break
        with unshown_warnings():
            solved = solve(with_labels(filled))
    return solved


def _linear_guesses(schema: Schema, given: list[Batch], targets: list[int]) -> list[Tensor]:
    """Predicts [N, S] for the training rows and any validation rows, by a ridge regression that respects the bounds."""
    columns = [tree_columns(schema, rows.inputs) for rows in given]
    center = columns[0].nanmean(0)
    spread = (columns[0] - center).square().nanmean(0).sqrt()
    xs = [pad(((own - center) / spread).nan_to_num(0, 0, 0).clamp(-5, 5), (1, 0), value=10.0) for own in columns]
    rows, weights = given[0], torch.zeros(xs[0].shape[1], len(schema.targets))
    for target in targets:
        own = rows.observed[:, target]
        x, labels, sides = xs[0][own], rows.labels[own, target], torch.as_tensor(rows.qualifiers)[own, target]
        root, filled = torch.linalg.cholesky((x.T @ x).double() + x.shape[1] * torch.eye(x.shape[1])), labels
        for _ in range(LINEAR_STEPS if sides.any() else 0):
            weights[:, target] = torch.cholesky_solve((filled @ x).double()[:, None], root)[:, 0]
            guesses = x @ weights[:, target]
            filled = expected(guesses, labels, sides, noise_of(guesses, labels, sides))
    return [x @ weights for x in xs]


@torch.no_grad()
def _outputs(module: nn.Module, rows: Batch) -> Tensor:
    blocks = (rows.inputs.take(slice(start, start + BLOCK)) for start in range(0, len(rows), BLOCK))
    return torch.cat(list(map(module.eval(), blocks)), 1).T.float()


def _filled(given: list[Batch], predicted: list[Tensor], targets: list[int]) -> list[Batch]:
    """Takes the training rows and any validation rows, with their predictions [N, S]. Returns them without bounds."""
    labels = [rows.labels.clone() for rows in given]
    qualifiers = [torch.as_tensor(rows.qualifiers).clone() for rows in given]
    for target in targets:
        parts = [
            (guesses[own, target], rows.labels[own, target], sides[own, target])
            for rows, guesses, sides in zip(given, predicted, qualifiers, strict=True)
            for own in [rows.observed[:, target]]
        ]
        noise = noise_of(*parts[-1 if len(parts[-1][0]) >= ENOUGH_ROWS else 0])
        for rows, cells, sides, part in zip(given, labels, qualifiers, parts, strict=True):
            cells[rows.observed[:, target], target], sides[:, target] = expected(*part, noise), 0
    return [
        replace(rows, labels=cells, qualifiers=sides)
        for rows, cells, sides in zip(given, labels, qualifiers, strict=True)
    ]
