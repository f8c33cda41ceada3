"""Boosted trees for labels with a long tail, in which a few rows would otherwise decide every split."""

from dataclasses import dataclass, replace

import torch

from polytask.core.batch import Batch
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import Problem, Solved
from polytask.learners.solved.models.trees import LightGBM
from polytask.predictor.modules.trees import Squared
from polytask.tasks.base import Task


@LEARNERS.register("root_lightgbm")
@dataclass(kw_only=True)
class RootLightGBM(LightGBM):
    """Fits the root of each label's distance from the lowest one, and predicts the square of that.

    A mean of roots is below the root of the mean, so the squares are scaled until they have the training labels' mean.
    """

    refusal = "model={model} is for regression, and cannot fit this kind of task: {tasks}. Use model=lightgbm."

    def takes(self, task: Task) -> bool:
        return task.takes_bounds

    def solve(self, problem: Problem) -> Solved:
        rows, val = problem.rows, problem.val
        weights = rows.weights * rows.observed
        lowest = rows.labels.where(weights > 0, torch.inf).amin(0).nan_to_num(posinf=0)

        def rooted(batch: Batch) -> Batch:
            return replace(batch, labels=(batch.labels - lowest).clamp_min(0).sqrt() * batch.observed)

        solved = super().solve(replace(problem, rows=rooted(rows), val=val and replace(val, rows=rooted(val.rows))))
        module = Squared(problem.schema, roots=vars(solved.module)["settings"])
        module.roots = solved.module
        wanted, found = (((cells * weights).sum(0)) for cells in (rows.labels - lowest, module(rows.inputs).T))
        module.lowest[:, 0], module.factor[:, 0] = lowest, (wanted / found).nan_to_num(1, 1)
        return replace(solved, module=module)
