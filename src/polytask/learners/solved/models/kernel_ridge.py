"""Kernel ridge regression, with a model for each task on one kernel."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytask.core.seeds import generator
from polytask.core.settings import Count
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import USE_OTHER_MODELS, DesignOptions, Problem, Solved
from polytask.learners.solved.calibration import calibrated
from polytask.learners.solved.matrix import labels_of, matrix_of
from polytask.linear.grams import Cells
from polytask.predictor.modules.solved import KernelRidge, squared_distances

SHARPNESS = (0.3, 1.0)  # the kernel's exponent at the mean squared distance
PENALTIES = torch.tensor([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3], dtype=torch.float64)
WHITENING = 0.002  # directions down to this share of the largest count alike
JUDGING_ROWS, JUDGING_TASKS = 600, 12


@LEARNERS.register("kernel_ridge")
@dataclass(kw_only=True)
class Kernel(Learner):
    """Fits each task about its mean with the kernel exp(-|x - x'|^2), on at most `points` rows.

    Leave-one-out errors on a sample choose each task's penalty, the columns' common scale, and whether they are whitened,
    which suits spectra.
    """

    needs = "least_squares"
    refusal = USE_OTHER_MODELS
    options = DesignOptions

    points: Count = 5000

    def solve(self, problem: Problem) -> Solved:
        schema, matrix = problem.schema, matrix_of(problem)
        labels = labels_of(problem, matrix.x)
        cells, labelled = labels.cells, np.unique(labels.cells.row)
        kept = labelled[torch.randperm(len(labelled), generator=generator(problem.seed)).numpy()[: self.points]]
        point_of_row = np.full(len(matrix.x), -1)
        point_of_row[kept] = np.arange(len(kept))
        point, tasks = point_of_row[cells.row], []
        for own in cells.by_task():
            own = own[point[own] >= 0]
            own = own[point[own].argsort()]  # which is a random order
            tasks.append(Labelled(own, *(torch.from_numpy(values[own]) for values in (point, cells.y, cells.weight))))

        x = torch.from_numpy(matrix.x[kept]).double()
        center, projection, points = _best_view(x, sorted(tasks, key=lambda task: -len(task.y))[:JUDGING_TASKS])
        module = KernelRidge(schema, design=matrix.design.settings, columns=len(kept), whitens=projection.ndim > 0)
        module.design = matrix.design
        module.center[:], module.projection[...], module.points[:] = center, projection, points
        kernel = (-squared_distances(*[module.points.double()] * 2)).exp_()

        weights, means, held_out = np.zeros((len(tasks), len(kept))), np.zeros(len(tasks)), np.zeros(len(cells.y))
        for number, task in enumerate(tasks):
            if len(task.y):
                sample = task.points[:JUDGING_ROWS]
                penalty = PENALTIES[task.errors(kernel[sample][:, sample]).argmin()]
                root = torch.linalg.cholesky(kernel[task.points][:, task.points] + (penalty / task.weights).diag())
                solution = torch.cholesky_solve((task.y - task.mean)[:, None], root)[:, 0]
                weights[number, task.points.numpy()], means[number] = solution, task.mean
                if any(target.classes for target in schema.targets):
                    held_out[task.cells] = task.y - solution / torch.cholesky_inverse(root).diagonal()
            problem.tick()
        is_left_out = point < 0
        held_out[is_left_out] = _predicted(module, matrix.x, cells.take(is_left_out), weights, means)
        gain, offset = calibrated(problem, labels, held_out)
        by_group = (len(gain), schema.group_count, -1)
        module.weight[:] = torch.tensor(weights.reshape(by_group) * gain[:, None, None]).transpose(0, 1)
        module.bias[:] = torch.tensor(means.reshape(by_group[:2]) * gain[:, None] + offset[:, :-1]).T
        return Solved(module, schema, [{"points": len(kept), "whitened": projection.ndim > 0}])


@dataclass(frozen=True)
class Labelled:
    """Holds one task's labels on the points."""

    cells: np.ndarray
    points: Tensor
    y: Tensor
    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.y @ self.weights / self.weights.sum()

    def errors(self, kernel: Tensor) -> Tensor:
        """Returns each penalty's leave-one-out error as a share of the variance, given the kernel of its first labels."""
        roots = self.weights[: len(kernel)].sqrt()
        y = roots * (self.y[: len(kernel)] - self.mean)
        sizes, directions = torch.linalg.eigh(roots[:, None] * kernel * roots)
        inverses = 1 / (sizes.clamp_min(0)[:, None] + PENALTIES)
        errors = directions @ (inverses * (y @ directions)[:, None]) / (directions.square() @ inverses)
        return torch.as_tensor(errors.square().sum(0) / y.square().sum().clamp_min(1e-30))


def _best_view(x: Tensor, tasks: list[Labelled]) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the rows' mean, the number or the matrix that centred rows are multiplied by, and the rows after that."""
    center = x.mean(0)
    x = x - center
    variances, directions = torch.linalg.eigh(x.T @ x)
    deviations = variances.clamp_min(1e-30).sqrt()
    views = []
    for projection in (x.new_ones(()), directions / (deviations + WHITENING * deviations.max())):
        projected = x @ projection if projection.ndim else x
        unit = (2 * projected.square().sum(1).mean()).clamp_min(1e-30)
        samples = [(task, projected[task.points[:JUDGING_ROWS]]) for task in tasks if len(task.y)]
        distances = [(task, squared_distances(rows, rows) / unit) for task, rows in samples]
        for sharpness in SHARPNESS:
            error = sum(float(task.errors((-sharpness * own).exp()).min()) for task, own in distances)
            views.append((error, projection, projected, (sharpness / unit).sqrt()))
    _, projection, projected, factor = min(views, key=lambda view: view[0])
    return center, factor * projection, factor * projected


def _predicted(module: KernelRidge, x: np.ndarray, cells: Cells, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Predicts the labels of rows that are no points."""
    found = means[cells.task]
    for block in np.array_split(np.arange(len(found)), len(found) // JUDGING_ROWS + 1):
        kernel = module.kernel(torch.from_numpy(x[cells.row[block]]).double()).numpy()
        found[block] += (kernel * weights[cells.task[block]]).sum(1)
    return np.asarray(found)
