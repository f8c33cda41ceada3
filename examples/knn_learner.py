"""A learner of your own: each task is predicted from the nearest training rows that have its label.

cd examples
polytask train plugins=[knn_learner] data=table data.path=my.csv data.targets=[a,b] model=knn folds=5
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from polytask.learners import LEARNERS, MODULES, Learner, Problem, Solved, design_for, matrix_of
from polytask.nn import Inputs, Schema
from polytask.tasks import Task

FAR = 1e12  # the distance to a row that is of no use


@MODULES.register("neighbours")
class Neighbours(nn.Module):
    """The trained model. A saved one is built from `settings`, and then loads its buffers."""

    def __init__(self, schema: Schema, *, design: dict, rows: int, count: int) -> None:
        super().__init__()
        self.settings = {"name": "neighbours", "design": design, "rows": rows, "count": count}
        self.targets, self.count, self.design = schema.targets, count, design_for(schema, design)
        self.register_buffer("points", torch.zeros(rows, self.design.width, dtype=torch.float64))
        self.register_buffer("groups", torch.zeros(rows, dtype=torch.int64))
        self.register_buffer("labels", torch.zeros(rows, schema.offsets[-1], dtype=torch.float64))
        self.register_buffer("weights", torch.zeros(rows, len(schema.targets), dtype=torch.float64))

    def forward(self, inputs: Inputs) -> Tensor:
        distances = self.points.square().sum(1) - 2 * self.design(inputs) @ self.points.T  # less a constant per row
        distances = distances + FAR * (inputs.group[:, None] != self.groups)
        outputs, widths = [], [target.width for target in self.targets]
        for target, labels, weights in zip(self.targets, self.labels.split(widths, 1), self.weights.T, strict=True):
            nearest = (distances + 2 * FAR * (weights == 0)).topk(self.count, largest=False).indices
            shares = weights[nearest] / weights[nearest].sum(1, keepdim=True).clamp_min(1e-30)
            means = (shares[:, :, None] * labels[nearest]).sum(1)
            outputs.append(target.outputs_for_mean(target.away_from_limits(means, 0.01)))
        return torch.cat(outputs, 1).T


@LEARNERS.register("knn")
@dataclass(kw_only=True)
class NearestNeighbours(Learner):
    """The weighted mean of the labels of the nearest rows."""

    needs = "outputs_for_mean"
    neighbours: int = 15

    def takes(self, task: Task) -> bool:
        return super().takes(task) and not task.exposure_column

    def solve(self, problem: Problem) -> Solved:
        matrix, rows, schema = matrix_of(problem), problem.rows, problem.schema
        module = Neighbours(
            schema, design=matrix.design.settings, rows=len(rows), count=min(self.neighbours, len(rows))
        )
        labels = [target.label_matrix(rows.labels[:, at].numpy()) for at, target in enumerate(schema.targets)]
        module.design = matrix.design
        module.points[:] = torch.tensor(matrix.x)
        module.groups[:] = rows.inputs.group
        module.labels[:] = torch.cat([torch.tensor(columns).double() for columns in labels], 1)
        module.weights[:] = rows.weights * rows.observed
        return Solved(module, schema)
