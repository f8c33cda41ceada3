"""The estimators of `polytask.linear`, on a run's table.

Label columns are fitted together, as one task each. With a task column, each label is fitted apart, over its groups.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from polytask import linear
from polytask.core.errors import PolytaskError, listing
from polytask.learners.solved.base import SOLVED, Problem, Solved, solve
from polytask.learners.solved.calibration import calibrated
from polytask.learners.solved.matrix import Labels, labels_of, matrix_of
from polytask.linear import LSPC, LinearModel
from polytask.linear.grams import Cells
from polytask.predictor.modules.solved import Bumps, Linear

RELATED_TASKS = 2000  # with more, their covariance is too large to keep

for _each in (getattr(linear, name) for name in linear.__all__):
    if _each is not LinearModel:
        SOLVED.register(_each.name)(_each)


@solve.register
def solve_linear(model: LinearModel, problem: Problem) -> Solved:
    matrix = matrix_of(problem)
    labels = labels_of(problem, matrix.x)
    fits = list(_fits(model, problem, labels))
    module = Linear(problem.schema, design=matrix.design.settings, shared=_shares(problem, fits))
    module.design, held_out = matrix.design, np.zeros(len(labels.cells.y))
    if any(target.classes for target in problem.schema.targets):
        held_out = np.concatenate([fit.out_of_fold(cells, problem.seed) for _, fit, cells in fits])
    _fill(module, fits, *calibrated(problem, labels, held_out))
    return _solved(module, problem, fits, matrix.names)


@solve.register
def solve_lspc(model: LSPC, problem: Problem) -> Solved:
    if values := [repr(target.name) for target in problem.schema.targets if not target.classes]:
        raise PolytaskError(f"model=lspc predicts classes, not {listing(values, 5)}. Use model=shared_ridge.")
    matrix = matrix_of(problem)
    model.place_centres(matrix.x, problem.seed)
    labels = labels_of(problem, model.basis(matrix.x))
    fits = list(_fits(model.plain(), problem, labels))
    bumps = len(model.centres_)
    module = Bumps(problem.schema, design=matrix.design.settings, shared=_shares(problem, fits), columns=bumps)
    module.design = matrix.design
    module.centres[:] = torch.tensor(model.centres_)
    module.deviation[...] = model.deviation_
    _fill(module, fits, labels.gain, np.zeros((len(labels.gain), problem.schema.group_count + 1)))
    return _solved(module, problem, fits, [f"bump {number}" for number in range(1, bumps + 1)])


Fit = tuple[str, LinearModel, Cells]


def _fits(model: LinearModel, problem: Problem, labels: Labels) -> Iterator[Fit]:
    groups, cells = problem.schema.groups, labels.cells
    if not groups:
        yield "", model.fresh().fit_cells(cells, np.array(labels.outputs), problem.seed, problem.tick), cells
        return
    for output, name in enumerate(labels.outputs):
        own = cells.take(cells.task // len(groups) == output)
        own = replace(own, task=own.task % len(groups), tasks=len(groups))
        fitted = model.fresh().fit_cells(own, np.array(groups), problem.seed, problem.tick)
        yield name if len(labels.outputs) > 1 else "", fitted, own


def _shares(problem: Problem, fits: list[Fit]) -> bool:
    return bool(problem.schema.groups) and "shared_coef" in fits[0][1].learned_


def _fill(module: Linear, fits: list[Fit], gain: np.ndarray, offset: np.ndarray) -> None:
    tables = [np.column_stack([fit.coef_, fit.intercept_]) for _, fit, _ in fits]
    if module.takes_unseen_tasks:
        shared = (np.append(fit.learned_["shared_coef"], fit.shared_intercept_) for _, fit, _ in fits)
        tables = [np.vstack(pair) for pair in zip(tables, shared, strict=True)]
    whole = np.concatenate(tables).reshape(len(gain), len(module.weight), -1).transpose(1, 0, 2) * gain[:, None]
    module.weight[:] = torch.tensor(whole[:, :, :-1])
    module.bias[:] = torch.tensor(whole[:, :, -1] + offset.T[: len(whole)])


def _solved(module: Linear, problem: Problem, fits: list[Fit], features: list[str]) -> Solved:
    history: list[dict[str, Any]] = []
    summary, learned = {}, {}
    for name, fit, _ in fits:
        history += [
            ({"label": name} if name else {}) | row
            for row in fit.cv_results_ or [dict(fit.penalties_, iterations=fit.n_iter_)]
        ]
        summary[name] = {"penalties": fit.penalties_, "iterations": fit.n_iter_, "converged": bool(fit.converged_)}
        arrays = {key: each for key, each in fit.learned_.items() if isinstance(each, np.ndarray) and key != "parts"}
        arrays |= {"task_covariance": fit.task_covariance_} if len(fit.tasks_) <= RELATED_TASKS else {}
        learned[name] = {
            "tasks": fit.tasks_,
            "features": np.array(features),
            "coef": fit.coef_,
            "intercept": fit.intercept_,
            **arrays,
        }
    return Solved(module, problem.schema, history, summary=summary.get("", summary), learned=learned)
