"""Holds forests as tensors, so that they predict and export without the library that grew them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.predictor.modules.trees import tree_columns
from polytask.predictor.tree_ensemble import leaf_finder, traced_ensemble
from polytask.schema import Schema
from polytask.trained.modules import MODULES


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

    def outputs_for(self, means: Sequence[Tensor]) -> Tensor:
        """Maps each target's means [B, width] to outputs [O, B]."""
        parts = zip(self.schema.targets, means, self.floors, strict=True)
        outputs = [target.outputs_for_mean(target.away_from_limits(part, floor)) for target, part, floor in parts]
        return torch.cat(outputs, 1).T

    def _walk(self, x: Tensor, starts: Tensor) -> Tensor:
        nodes = starts.flatten()
        walking = torch.arange(len(nodes))
        for _ in range(self.depth):
            walking = walking[self.features[nodes[walking]] >= 0]
            at = nodes[walking]
            value = x[walking // starts.shape[1], self.features[at]]
            nodes[walking] = self.branches[at, (value > self.thresholds[at]) + 2 * value.isnan()].long()
        return nodes.view(starts.shape)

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
        return self.outputs_for(means)


@MODULES.register("shared_forest")
class SharedForest(Nodes):
    """Holds one set of trees, whose leaves hold the outputs of all targets."""

    def __init__(self, schema: Schema, *, trees: int, nodes: int, depth: int, floors: list[float]) -> None:
        super().__init__(schema, (trees,), nodes, depth, schema.offsets[-1], floors)
        self.settings = {"name": "shared_forest", "trees": trees, "nodes": nodes, "depth": depth, "floors": self.floors}

    def forward(self, inputs: Inputs) -> Tensor:
        x, targets = shared_columns(self.schema, inputs), self.schema.targets
        trees = torch.arange(len(self.roots)).expand(x.shape[0], -1)
        return self.outputs_for(self.leaf_means(x, trees).split([target.width for target in targets], 1))


def shared_columns(schema: Schema, inputs: Inputs) -> Tensor:
    """Adds the task column to the inputs, for trees that all tasks share."""
    x = tree_columns(schema, inputs)
    return torch.cat([x, inputs.group[:, None].float()], 1) if schema.groups else x
