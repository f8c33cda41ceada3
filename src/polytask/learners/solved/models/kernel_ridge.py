"""Kernel ridge regression, with a model for each task on one kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from polytask.core.seeds import generator
from polytask.core.settings import Count
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import USE_OTHER_MODELS, DesignOptions, Problem, Solved
from polytask.learners.solved.calibration import calibrated
from polytask.learners.solved.matrix import labels_of, matrix_of
from polytask.linear.grams import Cells
from polytask.predictor.modules.solved import KernelRidge, similarity, squared_distances, squashed

ROUGH_REACHES, SMOOTH_REACHES = (0.1, 1.0, 9.0), (0.3, 1.0)  # what the mean squared distance is scaled to
PENALTIES = torch.tensor([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10], dtype=torch.float64)
WHITENING = 0.002  # directions down to this share of the largest count alike
WIDE = 100  # columns, from which the smooth kernels are tried too
JUDGING_ROWS, JUDGING_SETS = 600, 6
RELEVANCE_TREES = 20


@LEARNERS.register("kernel_ridge")
@dataclass(kw_only=True)
class Kernel(Learner):
    """Fits each task about its mean, on at most `points` rows.

    The kernel is exp(-|x - x'|), on columns whose tails are drawn in, and which count by their importance in a small
    forest for all tasks. On a wide table exp(-|x - x'|^2) is tried too, also on whitened columns, which suits spectra.
    Leave-one-out errors on a sample choose the kernel, its reach, and each task's penalty.
    """

    needs = "least_squares"
    refusal = USE_OTHER_MODELS
    shares = True
    options = DesignOptions

    points: Count = 5000

    def solve(self, problem: Problem) -> Solved:
        schema, matrix = problem.schema, matrix_of(problem)
        labels = labels_of(problem, matrix.x)
        cells, labelled = labels.cells, np.unique(labels.cells.row)
        kept = labelled[torch.randperm(len(labelled), generator=generator(problem.seed)).numpy()[: self.points]]
        point_of_row = np.full(len(matrix.x), -1)
        point_of_row[kept] = np.arange(len(kept))
        task_sets = _task_sets(cells, point_of_row[cells.row])

        x = torch.from_numpy(matrix.x[kept]).double()
        center = x.mean(0)
        view = _best_view(x - center, task_sets, problem.seed)
        shape = {"columns": len(kept), "whitens": view.projection.ndim > 1, "is_rough": view.is_rough}
        module = KernelRidge(schema, design=matrix.design.settings, **shape)  # type: ignore[arg-type]
        module.design = matrix.design
        module.center[:], module.projection[:] = center, view.projection
        module.points[:] = module.projected(x)
        kernel = similarity(squared_distances(*[module.points.double()] * 2), view.is_rough)

        weights, means, held_out = np.zeros((cells.tasks, len(kept))), np.zeros(cells.tasks), np.zeros(len(cells.y))
        has_classes = any(target.classes for target in schema.targets)
        for own in task_sets:
            sample = own.points[:JUDGING_ROWS]
            errors = own.errors(kernel[sample][:, sample])
            choices = (errors + errors.mean(1, keepdim=True) / 2).argmin(0)  # the others steady a task's choice
            means[own.tasks] = own.means
            for choice in choices.unique():
                chosen = (choices == choice).numpy()
                penalised = kernel[own.points][:, own.points] + (PENALTIES[choice] / own.weights).diag()
                root = torch.linalg.cholesky(penalised)
                solution = torch.cholesky_solve((own.y - own.means)[:, chosen], root)
                weights[np.ix_(own.tasks[chosen], own.points.numpy())] = solution.T
                if has_classes:
                    left_out = solution / torch.cholesky_inverse(root).diagonal()[:, None]
                    held_out[own.cells[:, chosen]] = own.y[:, chosen] - left_out
            problem.tick()
        is_left_out = point_of_row[cells.row] < 0
        held_out[is_left_out] = _predicted(module, matrix.x, cells.take(is_left_out), weights, means)
        gain, offset = calibrated(problem, labels, held_out)
        by_group = (len(gain), schema.group_count, -1)
        module.weight[:] = torch.tensor(weights.reshape(by_group) * gain[:, None, None]).transpose(0, 1)
        module.bias[:] = torch.tensor(means.reshape(by_group[:2]) * gain[:, None] + offset[:, :-1]).T
        return Solved(module, schema, [{"points": len(kept), "whitened": shape["whitens"], "rough": view.is_rough}])


@dataclass(frozen=True)
class TaskSet:
    """Holds K tasks that have labels on the same N points, with the same weights, and so share their algebra."""

    tasks: np.ndarray
    cells: np.ndarray  # [N, K]
    y: Tensor  # [N, K]
    points: Tensor
    weights: Tensor

    @property
    def means(self) -> Tensor:
        return self.weights @ self.y / self.weights.sum()

    def errors(self, kernel: Tensor) -> Tensor:
        """Returns the leave-one-out errors [penalties, K] as shares of the variance, given the first labels' kernel."""
        roots = self.weights[: len(kernel), None].sqrt()
        y = roots * (self.y[: len(kernel)] - self.means)
        sizes, directions = torch.linalg.eigh(roots * kernel * roots.T)
        inverses = 1 / (sizes.clamp_min(0) + PENALTIES[:, None])[:, :, None]
        errors = directions @ (inverses * (directions.T @ y)) / (directions.square() @ inverses)
        return torch.as_tensor(errors.square().sum(1) / y.square().sum(0).clamp_min(1e-30))


def _task_sets(cells: Cells, point: np.ndarray) -> list[TaskSet]:
    """Lists the largest first. `point` is each cell's, or -1. The points are in a random order."""
    alike: dict[bytes, dict[int, np.ndarray]] = {}
    for task, own in enumerate(cells.by_task()):
        own = own[point[own] >= 0]
        if len(own := own[point[own].argsort()]):
            alike.setdefault(point[own].tobytes() + cells.weight[own].tobytes(), {})[task] = own
    sets = []
    for by_task in alike.values():
        own = np.column_stack(list(by_task.values()))
        parts = (cells.y[own], point[own[:, 0]], cells.weight[own[:, 0]])
        sets.append(TaskSet(np.array(list(by_task)), own, *map(torch.from_numpy, parts)))
    return sorted(sets, key=lambda own: -own.y.numel())


class View(NamedTuple):
    projection: Tensor  # a factor for each column, or a matrix
    is_rough: bool


def _best_view(x: Tensor, task_sets: list[TaskSet], seed: int) -> View:
    found = []
    for view, rows in _views(x, task_sets, seed):
        unit = (2 * rows.var(0, correction=0).sum()).clamp_min(1e-30)
        samples = [(own, rows[own.points[:JUDGING_ROWS]]) for own in task_sets[:JUDGING_SETS]]
        distances = [(own, squared_distances(sample, sample) / unit) for own, sample in samples]
        for reach in ROUGH_REACHES if view.is_rough else SMOOTH_REACHES:
            errors = (own.errors(similarity(reach * apart, view.is_rough)) for own, apart in distances)
            error = sum(float(by_penalty.amin(0).sum()) for by_penalty in errors)
            found.append((error, view._replace(projection=(reach / unit).sqrt() * view.projection)))
    return min(found, key=lambda pair: pair[0])[1]


def _views(x: Tensor, task_sets: list[TaskSet], seed: int) -> Iterator[tuple[View, Tensor]]:
    """Yields each way to look at the centred rows, with the rows after it."""
    relevance = _relevance(squashed(x), task_sets, seed)
    yield View(relevance, True), squashed(x) * relevance
    if x.shape[1] >= WIDE:
        yield View(x.new_ones(x.shape[1]), False), x
        variances, directions = torch.linalg.eigh(x.T @ x)
        deviations = variances.clamp_min(1e-30).sqrt()
        whitening = directions / (deviations + WHITENING * deviations.max())
        yield View(whitening, False), x @ whitening


def _relevance(x: Tensor, task_sets: list[TaskSet], seed: int) -> Tensor:
    """Returns the roots of the columns' importances. A missing label counts as its task's mean."""
    columns = []
    for own in task_sets[: 5 * JUDGING_SETS]:
        centred = own.y - own.means
        standard = centred / centred.square().mean(0).sqrt().clamp_min(1e-12)
        columns.append(x.new_zeros(len(x), len(own.tasks)).index_copy(0, own.points, standard))
    forest = ExtraTreesRegressor(RELEVANCE_TREES, min_samples_leaf=5, max_features=0.5, random_state=seed % 2**31)
    importances = forest.fit(x.float().numpy(), torch.cat(columns, 1).squeeze(1).numpy()).feature_importances_
    return torch.from_numpy(importances).clamp_min(0).sqrt() if importances.any() else x.new_ones(x.shape[1])


def _predicted(module: KernelRidge, x: np.ndarray, cells: Cells, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Predicts the labels of rows that are no points."""
    found = means[cells.task]
    for block in np.array_split(np.arange(len(found)), len(found) // JUDGING_ROWS + 1):
        kernel = module.kernel(torch.from_numpy(x[cells.row[block]]).double()).numpy()
        found[block] += (kernel * weights[cells.task[block]]).sum(1)
    return np.asarray(found)
