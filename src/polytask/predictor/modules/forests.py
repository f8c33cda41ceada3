"""Holds forests as tensors, so that they predict and export without the library that grew them."""

from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.predictor.modules.trees import tree_columns
from polytask.predictor.tree_ensemble import float32_below, leaf_finder, traced_ensemble
from polytask.schema import Schema
from polytask.trained.modules import MODULES

LEVELS_AT_ONCE = 4  # between two looks at which rows have reached a leaf


class Nodes(nn.Module):
    """Holds the nodes of many trees in one table. A leaf has the feature -1; `values` are class shares or means.

    `floors` has the least probability or scaled rate of each target.
    """

    cpu_only = True
    roots: Tensor
    features: Tensor
    thresholds: Tensor
    branches: Tensor  # [nodes, 3]: where a low, a high and a missing value go
    values: Tensor

    def __init__(
        self, schema: Schema, roots: tuple[int, ...], nodes: int, depth: int, width: int, floors: list[float]
    ) -> None:
        super().__init__()
        self.schema, self.depth = schema, min(depth, nodes)
        self.floors = floors
        firsts = [target for target, count in schema.runs for _ in range(count)]
        alike = groupby(zip(firsts, floors, strict=True))
        self._runs = [(target, floor, target.width * len(list(run))) for (target, floor), run in alike]
        for name, shape in {"roots": roots, "features": (nodes,), "branches": (nodes, 3)}.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(nodes, dtype=torch.float64))
        self.register_buffer("values", torch.zeros(nodes, width))
        self.fitted = (nodes + self.roots.numel()) // 2

    def leaf_means(self, x: Tensor, trees: Tensor) -> Tensor:
        """Averages the leaves that each row of `x` [B, columns] reaches in the `trees` [B, K], as [B, width]."""
        roots = self.roots.flatten().long()
        if torch.compiler.is_exporting():
            leaves = (traced_ensemble(self, x, len(roots)).long() + roots).gather(1, trees)
        else:
            leaves = self._walk(x, roots[trees])
        return self.values[leaves].double().mean(1)

    def outputs_for(self, means: Tensor) -> Tensor:
        """Maps the means [B, O] to outputs [O, B]."""
        runs, outputs = self._runs, []
        for (target, floor, _), part in zip(runs, means.split([size for *_, size in runs], 1), strict=True):
            found = target.outputs_for_mean(target.away_from_limits(part.reshape(-1, target.width), floor))
            outputs.append(found.reshape(part.shape))
        return torch.cat(outputs, 1).T

    def _walk(self, x: Tensor, starts: Tensor) -> Tensor:
        """Takes all rows down all trees, a level at a time. NumPy's calls cost a fraction of PyTorch's."""
        features, thresholds, branches = self._tables
        cells, nodes = x.numpy().ravel(), starts.numpy().flatten()
        has_gaps, walking = np.isnan(cells).any(), np.arange(len(nodes))
        at, row_starts = nodes, walking // starts.shape[1] * x.shape[1]
        for _ in range(0, self.depth, LEVELS_AT_ONCE):
            for _ in range(LEVELS_AT_ONCE):
                values = cells.take(row_starts + features.take(at))
                branch = 3 * at + (values > thresholds.take(at))
                at = branches.take(branch + 2 * np.isnan(values) if has_gaps else branch)
            nodes[walking] = at
            if not len(going := np.flatnonzero(branches.take(3 * at) != at)):
                break
            walking, at, row_starts = walking.take(going), at.take(going), row_starts.take(going)
        return torch.from_numpy(nodes).view(starts.shape)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the features, the thresholds and the flat branches, in which a leaf leads to itself."""
        features = self.features.long().numpy()
        branches = np.where(features[:, None] < 0, np.arange(len(features))[:, None], self.branches.numpy())
        return features.clip(0), float32_below(self.thresholds.numpy()), branches.ravel()

    def onnx_attributes(self) -> dict[str, list[Any]]:
        return leaf_finder(
            *(table.numpy() for table in (self.roots.flatten(), self.features, self.thresholds, self.branches))
        )


@MODULES.register("forest")
class Forest(Nodes):
    """Gives each task its own trees, so `roots` are [T, trees]."""

    def __init__(self, schema: Schema, *, trees: int, nodes: int, depth: int, floors: list[float]) -> None:
        width = max(task.width for task in schema.targets)
        super().__init__(schema, (len(schema.tasks), trees), nodes, depth, width, floors)
        self.settings = {"name": "forest", "trees": trees, "nodes": nodes, "depth": depth, "floors": self.floors}

    def forward(self, inputs: Inputs) -> Tensor:
        x, means = tree_columns(self.schema, inputs), []
        numbers = torch.arange(self.roots.numel()).view(self.roots.shape).split(self.schema.group_count)
        for target, trees in zip(self.schema.targets, numbers, strict=True):
            means.append(self.leaf_means(x, trees[inputs.group])[:, : target.width])
        return self.outputs_for(torch.cat(means, 1))


@MODULES.register("shared_forest")
class SharedForest(Nodes):
    """Holds one set of trees, whose leaves hold the outputs of all targets."""

    def __init__(self, schema: Schema, *, trees: int, nodes: int, depth: int, floors: list[float]) -> None:
        super().__init__(schema, (trees,), nodes, depth, schema.offsets[-1], floors)
        self.settings = {"name": "shared_forest", "trees": trees, "nodes": nodes, "depth": depth, "floors": self.floors}

    def forward(self, inputs: Inputs) -> Tensor:
        x = shared_columns(self.schema, inputs)
        trees = torch.arange(len(self.roots)).expand(x.shape[0], -1)
        return self.outputs_for(self.leaf_means(x, trees))


def shared_columns(schema: Schema, inputs: Inputs) -> Tensor:
    """Adds the task column to the inputs, for trees that all tasks share."""
    x = tree_columns(schema, inputs)
    return torch.cat([x, inputs.group[:, None].float()], 1) if schema.groups else x
