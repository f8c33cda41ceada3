"""Holds the modules of linear models and Gaussian processes. Each maps `Inputs` to logits and scaled values."""

from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.schema import Schema
from polytask.tables.design import Design
from polytask.trained.modules import MODULES

FLOOR = 1e-4  # under a probability that was clipped at zero
LEAST_DISTANCE = 2.0**-20  # squared


def _zeros(module: nn.Module, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        module.register_buffer(name, torch.zeros(shape, dtype=torch.float64))


@MODULES.register("linear")
class Linear(nn.Module):
    """Applies `weight` [G, O, d] and `bias` [G, O]. With `takes_unseen_tasks` there is one more group, for those."""

    weight: Tensor
    bias: Tensor

    def __init__(self, schema: Schema, *, design: dict[str, Any], shared: bool, columns: int = 0) -> None:
        super().__init__()
        self.schema, self.design, self.takes_unseen_tasks = schema, Design(schema, **design), shared
        self.settings: dict[str, Any] = {"name": "linear", "design": design, "shared": shared}
        shape = (schema.group_count + shared, schema.offsets[-1])
        _zeros(self, weight=(*shape, columns or self.design.width), bias=shape)
        self.fitted = self.weight.numel() + self.bias.numel()

    def scores(self, x: Tensor, group: Tensor) -> Tensor:
        if len(self.weight) == 1:
            return nn.functional.linear(x, self.weight[0], self.bias[0]).T  # older ONNX Runtimes fail on W @ x.T
        return ((self.weight[group] * x.unsqueeze(1)).sum(2) + self.bias[group]).T

    def forward(self, inputs: Inputs) -> Tensor:
        return self.scores(self.design(inputs), inputs.group)


def squared_distances(x: Tensor, centres: Tensor) -> Tensor:
    return (x * x).sum(1, keepdim=True) - 2 * x @ centres.T + (centres * centres).sum(1)


@MODULES.register("bumps")
class Bumps(Linear):
    """Applies a linear model to Gaussian bumps. The scores are probabilities once clipped and normalised."""

    centres: Tensor
    deviation: Tensor

    def __init__(self, schema: Schema, *, design: dict[str, Any], shared: bool, columns: int) -> None:
        super().__init__(schema, design=design, shared=shared, columns=columns)
        self.settings |= {"name": "bumps", "columns": columns}
        _zeros(self, centres=(columns, self.design.width), deviation=())

    def forward(self, inputs: Inputs) -> Tensor:
        bumps = (squared_distances(self.design(inputs), self.centres) / (-2 * self.deviation * self.deviation)).exp()
        parts = self.scores(bumps, inputs.group).split([target.width for target in self.schema.targets])
        logits = []
        for chances in parts:
            logs = chances.clamp_min(FLOOR).log()
            logits.append(logs - (1 - chances).clamp_min(FLOOR).log() if len(chances) == 1 else logs)
        return torch.cat(logits)


def squashed(x: Tensor) -> Tensor:
    """Computes asinh, which ONNX Runtime lacks for float64."""
    return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()


def similarity(squared: Tensor, is_rough: bool) -> Tensor:
    """Maps squared distances to Laplace's kernel, or to Gauss's. The root's slope at 0 would magnify rounding errors."""
    return (-(squared.abs() + LEAST_DISTANCE).sqrt() if is_rough else -squared).exp()


@MODULES.register("kernel_ridge")
class KernelRidge(Linear):
    """Applies a linear model to a row's kernel with each of the `points`, which are most of its size, and so are short."""

    center: Tensor
    projection: Tensor  # a matrix if it `whitens`, and else a factor for each column
    points: Tensor

    def __init__(self, schema: Schema, *, design: dict[str, Any], columns: int, whitens: bool, is_rough: bool) -> None:
        super().__init__(schema, design=design, shared=False, columns=columns)
        self.settings = {"name": "kernel_ridge", "design": design, "columns": columns}
        self.settings |= {"whitens": whitens, "is_rough": is_rough}
        self.is_rough, width = is_rough, self.design.width
        _zeros(self, center=(width,), projection=(width,) * (1 + whitens))
        self.register_buffer("points", torch.zeros(columns, width, dtype=torch.float16))

    def projected(self, x: Tensor) -> Tensor:
        x = squashed(x - self.center) if self.is_rough else x - self.center
        return x @ self.projection if self.projection.ndim > 1 else x * self.projection

    def kernel(self, x: Tensor) -> Tensor:
        return similarity(squared_distances(self.projected(x), self.points.double()), self.is_rough)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.scores(self.kernel(self.design(inputs)), inputs.group)


@MODULES.register("gaussian_process")
class GaussianProcess(nn.Module):
    """Holds a posterior over `points` (row, task) pairs. Its tasks are numbered output by output, then by group.

    mean = gain (k' alpha) + offset and variance = k(x, x) - k' reduction k + noise, for k the covariances with them.
    """

    exportable = False
    lengths: Tensor
    points: Tensor
    point_tasks: Tensor
    task_covariance: Tensor
    alpha: Tensor
    reduction: Tensor
    noise: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, schema: Schema, *, design: dict[str, Any], points: int) -> None:
        super().__init__()
        self.schema, self.design = schema, Design(schema, **design)
        self.settings = {"name": "gaussian_process", "design": design, "points": points}
        self.outputs = [target.has_std for target in schema.targets for _ in target.main_columns]
        tasks = len(self.outputs) * schema.group_count
        width = self.design.width
        _zeros(self, lengths=(width,), points=(points, width), point_tasks=(points,), task_covariance=(tasks, tasks))
        _zeros(self, alpha=(points,), reduction=(points, points), noise=(tasks,), gain=(tasks,), offset=(tasks,))
        self.fitted = width + tasks * (tasks + 3) // 2 + points

    def similarity(self, x: Tensor) -> Tensor:
        return (-squared_distances(x / self.lengths, self.points / self.lengths) / 2).exp()

    def forward(self, inputs: Inputs) -> Tensor:
        similarity = self.similarity(self.design(inputs))
        relations = self.task_covariance[:, self.point_tasks.long()]
        rows = []
        for output, has_std in enumerate(self.outputs):
            task = output * self.schema.group_count + inputs.group
            k = similarity * relations[task]
            rows.append(self.gain[task] * (k @ self.alpha) + self.offset[task])
            if has_std:
                latent = self.task_covariance.diagonal()[task] - ((k @ self.reduction) * k).sum(1)
                rows.append(self.gain[task] * (latent.clamp_min(0) + self.noise[task]).sqrt())
        return torch.stack(rows)
