"""Holds CatBoost's trees as tensors, so that they predict and export without it."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.predictor.modules.trees import tree_columns
from polytask.schema import Schema
from polytask.trained.modules import MODULES

TREES_AT_ONCE = 2000


@MODULES.register("symmetric_trees")
class SymmetricTrees(nn.Module):
    """A tree has one split for each level, and those that a row passes are the bits of its leaf. A gap passes none."""

    cpu_only = True
    features: Tensor  # [trees, depth]
    borders: Tensor
    leaves: Tensor  # [trees, 2 ** depth]
    owners: Tensor  # [trees], among the G O outputs of all groups
    starts: Tensor  # [G O]

    def __init__(self, schema: Schema, *, trees: int, depth: int) -> None:
        super().__init__()
        self.schema, self.fitted = schema, trees * 2**depth
        self.settings = {"name": "symmetric_trees", "trees": trees, "depth": depth}
        self.register_buffer("features", torch.zeros(trees, depth, dtype=torch.int64))
        self.register_buffer("borders", torch.full((trees, depth), torch.inf))
        self.register_buffer("leaves", torch.zeros(trees, 2**depth))
        self.register_buffer("owners", torch.zeros(trees, dtype=torch.int64))
        self.register_buffer("starts", torch.zeros(schema.group_count * schema.offsets[-1], dtype=torch.float64))

    def forward(self, inputs: Inputs) -> Tensor:
        x, outputs = tree_columns(self.schema, inputs).T.contiguous(), self.schema.offsets[-1]
        sums = self.starts[:, None].expand(-1, x.shape[1])
        blocks = (table.split(TREES_AT_ONCE) for table in (self.features, self.borders, self.leaves, self.owners))
        for features, borders, leaves, owners in zip(*blocks, strict=True):
            passes = [x.index_select(0, at) > border[:, None] for at, border in zip(features.T, borders.T, strict=True)]
            leaf = torch.stack([passed.long() * 2**level for level, passed in enumerate(passes)]).sum(0)
            sums = sums.scatter_add(0, owners[:, None].expand_as(leaf), leaves.gather(1, leaf).double())
        return sums.gather(0, inputs.group * outputs + torch.arange(outputs)[:, None])
