"""The estimators of `polytask.linear`, on a run's table.

Label columns are fitted together, as one task each. With a task column, each label is fitted apart, over its groups.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from polytask import linear
from polytask.learners.base import WrappingLearner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import USE_OTHER_MODELS, DesignOptions, Problem, Solved
from polytask.learners.solved.calibration import calibrated
from polytask.learners.solved.matrix import Labels, labels_of, matrix_of
from polytask.linear import LSPC, LinearModel
from polytask.linear.grams import Cells
from polytask.predictor.modules.solved import Bumps, Linear
from polytask.tasks.base import Task

RELATED_TASKS = 2000  # with more, their covariance is too large to keep


class LinearLearner(WrappingLearner):
    """Fits a linear estimator to the labels by least squares, and calibrates its scores for classes."""

    needs = "least_squares"
    refusal = USE_OTHER_MODELS
    baseline = "ridge"
    options = DesignOptions

    def solve(self, problem: Problem) -> Solved:
        matrix = matrix_of(problem)
        labels = labels_of(problem, matrix.x)
        fits = list(_fits(self.wrapped(**self.settings), problem, labels))
        module = Linear(problem.schema, design=matrix.design.settings, shared=_shares(problem, fits))
        module.design, held_out = matrix.design, np.zeros(len(labels.cells.y))
        if any(target.classes for target in problem.schema.targets):
            held_out = np.concatenate([fit.out_of_fold(cells, problem.seed) for _, fit, cells in fits])
        _fill(module, fits, *calibrated(problem, labels, held_out))
        return _solved(module, problem, fits, matrix.names)


class BumpsLearner(LinearLearner):
    """Fits the chances of classes as sums of Gaussian bumps."""

    refusal = "model={model} predicts classes, and cannot fit this kind of task: {tasks}. Use model=shared_ridge."

    def takes(self, task: Task) -> bool:
        return super().takes(task) and bool(task.classes)

    def solve(self, problem: Problem) -> Solved:
        model, matrix = self.wrapped(**self.settings), matrix_of(problem)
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


for _estimator in (getattr(linear, name) for name in linear.__all__ if name != LinearModel.__name__):
    LEARNERS.register(_estimator.name)((BumpsLearner if _estimator is LSPC else LinearLearner).around(_estimator))


Fit = tuple[str, LinearModel, Cells]


def _fits(model: LinearModel, problem: Problem, labels: Labels) -> Iterator[Fit]:
    groups, cells = problem.schema.groups, labels.cells
    if not groups:
        yield "", clone(model).fit_cells(cells, np.array(labels.outputs), problem.seed, problem.tick), cells
        return
    for output, name in enumerate(labels.outputs):
        own = cells.take(cells.task // len(groups) == output)
        own = replace(own, task=own.task % len(groups), tasks=len(groups))
        fitted = clone(model).fit_cells(own, np.array(groups), problem.seed, problem.tick)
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
        arrays = {key: array for key, array in fit.learned_.items() if isinstance(array, np.ndarray) and key != "parts"}
        arrays |= {"task_covariance": fit.task_covariance_} if len(fit.tasks_) <= RELATED_TASKS else {}
        learned[name] = {
            "tasks": fit.tasks_,
            "features": np.array(features),
            "coef": fit.coef_,
            "intercept": fit.intercept_,
            **arrays,
        }
    return Solved(module, problem.schema, history, summary=summary.get("", summary), learned=learned)
