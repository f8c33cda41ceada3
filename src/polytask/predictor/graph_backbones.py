"""Puts a table's backbones into an export's graph, and checks that they give there what they give in `predict`.

Each backbone gets two inputs for all its columns: the cells `[rows, columns, ...]`, and which of them are given.
A frozen one runs once, for all members of an average. A fine-tuned one runs once for each member, whose own it is.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns._backbones import TunedBackbone, side_by_side
from polytask.columns.base import role_named
from polytask.core.features import Feature
from polytask.predictor.preparer import backbone_inputs
from polytask.pretrained.store import Backbone, Place
from polytask.pretrained.traceable import Traceable, refusal

TOLERANCE = 2e-4  # of a vector's largest number. Rounding stays far below it, and another token or pixel does not
Tensors = Mapping[str, Tensor]


class LookedUp(nn.Module):
    """Stands in for a `TunedBackbone` whose vectors are worked out already. Its cells hold a column's number, from 1."""

    def __init__(self, layer: TunedBackbone) -> None:
        super().__init__()
        self.missing, self.sizes = layer.missing, layer.sizes
        self.worked_out = SimpleNamespace()  # since tracing wants no tensor assigned to a module

    def forward(self, x: Tensor) -> Tensor:
        vectors, is_missing = self.worked_out.vectors, self.worked_out.is_missing
        rows, columns = torch.arange(x.shape[1]), []
        for cells in x.split(self.sizes):
            at = (cells[0].long() - 1).clamp_min(0)
            columns.append((vectors[rows, at], is_missing[rows, at] | (cells[0] < 1)))  # a member may blank a column
        return side_by_side(columns, self.missing)


class GraphBackbone(nn.Module):
    """Runs one backbone on all the columns that use it. `layers` are its fine-tuned copies, if it has any."""

    def __init__(
        self, features: Sequence[Feature], layers: Sequence[TunedBackbone], place: Place, taken: Sequence[str]
    ) -> None:
        super().__init__()
        backbone, role = Backbone.of(features[0].fitted), role_named(features[0].role)
        assert backbone
        self.backbone, self.features = backbone, features
        self.columns = list({_column_key(feature): feature for feature in features}.values())
        runners = [role.traceable(backbone, place, layer) for layer in layers]
        self.runners: Any = nn.ModuleList(runners or [role.traceable(backbone, place, None)])
        name = self.first.feeder.input
        self.input = f"{name}_{len(taken) + 1}" if name in taken else name
        self.has_input = f"has_{self.input}"
        self.stand_ins = {id(layer): LookedUp(layer) for layer in layers}

    @property
    def first(self) -> Traceable:
        return self.runners[0]

    def examples(self, rows: int) -> dict[str, Tensor]:
        cell, shape = self.first.example(), (rows, len(self.columns))
        return {
            self.input: cell.expand(*shape, *cell.shape).clone(),
            self.has_input: torch.ones(shape, dtype=torch.bool),
        }

    @property
    def free_axes(self) -> dict[str, dict[int, str]]:
        return {self.input: {2 + axis: f"{self.input}_{size}" for axis, size in self.first.free_axes.items()}}

    def forward(self, given: Tensors) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the cells [B, width] of each of its features, and each runner's vectors [B * columns, width]."""
        cells, has_cell = given[self.input].flatten(0, 1), given[self.has_input]
        is_missing = ~has_cell | self.first.is_blank(cells).view(has_cell.shape)
        found = [runner(cells) for runner in self.runners]
        by_column = [vectors.reshape(*has_cell.shape, self.backbone.width) for vectors in found]
        keys = list(map(_column_key, self.columns))
        positions = [keys.index(_column_key(feature)) for feature in self.features]
        if not self.backbone.tuning:
            frozen = by_column[0].masked_fill(is_missing[:, :, None], torch.nan)
            return [frozen[:, at] for at in positions], found
        for stand_in, vectors in zip(self.stand_ins.values(), by_column, strict=True):
            stand_in.worked_out.vectors, stand_in.worked_out.is_missing = vectors, is_missing
        shape = (has_cell.shape[0], self.features[0].width)
        return [torch.full(shape, at + 1, dtype=torch.int32) for at in positions], found

    def check(self, run: Callable[[int, dict[str, np.ndarray]], Sequence[np.ndarray]]) -> None:
        """Refuses the backbone unless the graph gives `predict`'s vectors, for cells on their own and in a batch.

        `run` takes a number of rows and this backbone's inputs, and returns each runner's vectors.
        """
        feeder = self.first.feeder(self.first.recipe)
        with torch.no_grad():
            probes = [runner.probe() for runner in self.runners]
        cells, columns = [feeder.read(cell, {}) for cell in probes[0][0]], len(self.columns)
        for rows in (*([at] for at in range(len(cells))), list(range(len(cells)))):
            table = [[cells[at]] + [None] * (columns - 1) for at in rows]
            found = run(len(rows), backbone_inputs(self.input, feeder, table, columns))
            for vectors, (_, expected) in zip(found, probes, strict=True):
                difference = np.abs(vectors[::columns] - expected[rows]).max() / np.abs(expected).max()
                if not difference <= TOLERANCE:
                    where = "in a batch" if len(rows) > 1 else "on its own"
                    reason = f"in ONNX, a trial cell {where} gets a vector that is off by {difference:.2%}"
                    raise refusal([self.backbone], reason)


def without_backbone(feature: Feature) -> Feature:
    return feature.replace(fitted={key: value for key, value in feature.fitted.items() if key != "backbone"})


def _column_key(feature: Feature) -> tuple[str, str]:
    """Returns what is equal for features that get the same vectors, as those of several folds do."""
    return feature.column, repr(without_backbone(feature).fitted)


def graph_backbones(features: Sequence[Feature], module: nn.Module, place: Place) -> list[GraphBackbone]:
    users: dict[str, list[Feature]] = {}
    for feature in features:
        if backbone := Backbone.of(feature.fitted):
            users.setdefault(_backbone_key(backbone), []).append(feature)
    tuned = [layer for layer in module.modules() if isinstance(layer, TunedBackbone)]
    backbones: list[GraphBackbone] = []
    for key, own in users.items():
        layers = [layer for layer in tuned if _backbone_key(layer.backbone) == key]
        taken = [earlier.input for earlier in backbones]
        backbones.append(GraphBackbone(own, layers, place, taken))
    return backbones


def _backbone_key(backbone: Backbone) -> str:
    return repr((backbone.digest, sorted(backbone.reading.items()), bool(backbone.tuning)))


def with_stand_ins(module: nn.Module, backbones: Sequence[GraphBackbone]) -> nn.Module:
    """Returns a copy in which each fine-tuned layer looks its vectors up."""
    stand_ins: dict[int, Any] = {key: layer for backbone in backbones for key, layer in backbone.stand_ins.items()}
    return copy.deepcopy(module, stand_ins) if stand_ins else module
