"""Defines what trees see of a row, and the module that holds a LightGBM model per task."""

import importlib
import sys
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from polytask.columns.base import input_owners
from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, first_line
from polytask.core.settings import as_list
from polytask.predictor.tree_ensemble import BoostedTrees, traced_ensemble
from polytask.schema import Schema
from polytask.trained.modules import MODULES

ON_MACOS = sys.platform == "darwin"


def lightgbm_threads() -> int:
    """Allows one thread on macOS, where LightGBM's OpenMP library crashes beside PyTorch's if it starts threads."""
    return 1 if ON_MACOS else torch.get_num_threads()


def library(name: str, extra: str = "trees") -> Any:
    try:
        return importlib.import_module(name)
    except OSError as error:
        raise PolytaskError(
            f"{name} cannot load a library ({first_line(error)}). It needs OpenMP: `brew install libomp` on macOS, "
            "or the package libgomp1 on Debian."
        ) from None
    except ImportError:
        raise PolytaskError(
            f'This model needs {name}, of the {extra} extra. In a checkout: pip install ".[{extra}]"'
        ) from None


def tree_columns(schema: Schema, inputs: Inputs) -> Tensor:
    """Lays out the inputs as their roles show them to trees: first the numeric features, then the categorical ones."""
    owners = input_owners()
    columns = [owners[name].tree_columns(features, inputs[name]) for name, features in schema.covariates.items()]
    return torch.cat([part.float() for part in columns], 1)


class BoosterPlace(NamedTuple):
    """Says what one of LightGBM's models is for."""

    task: int
    part: int  # among the task's models
    objective: dict[str, Any]
    outputs: slice  # among a module's O

    @property
    def width(self) -> int:
        return int(self.outputs.stop - self.outputs.start)


def booster_places(schema: Schema) -> list[BoosterPlace]:
    """Lists LightGBM's models. A task has one for all its outputs, or one for each."""
    places = []
    for number, task in enumerate(schema.tasks):
        objectives, start = as_list(task.lightgbm_objective()), schema.offsets[number // schema.group_count]
        width = task.width // len(objectives)
        for part, objective in enumerate(objectives):
            places.append(
                BoosterPlace(number, part, objective, slice(start + part * width, start + (part + 1) * width))
            )
    return places


@MODULES.register("boosted")
class Boosted(nn.Module):
    """Holds LightGBM's models in its own text format, as bytes, in the order of `booster_places`.

    One that had no training labels is empty, and outputs 0.
    """

    cpu_only = True
    texts: Tensor

    def __init__(self, schema: Schema, *, sizes: list[int], leaves: int) -> None:
        super().__init__()
        self.schema = schema
        self.settings = {"name": "boosted", "sizes": sizes, "leaves": leaves}
        self.sizes = sizes
        self.fitted = leaves
        self.register_buffer("texts", torch.zeros(sum(sizes), dtype=torch.uint8))

    @cached_property
    def boosters(self) -> list[Any]:
        texts = (encoded.numpy().tobytes().decode() for encoded in self.texts.split(self.sizes))
        lightgbm = library("lightgbm")
        with library("threadpoolctl").threadpool_limits(lightgbm_threads(), "openmp"):  # loading has no such setting
            return [lightgbm.Booster(model_str=text) if text else None for text in texts]

    def forward(self, inputs: Inputs) -> Tensor:
        x, offsets = tree_columns(self.schema, inputs), self.schema.offsets
        if torch.compiler.is_exporting():  # one operator gives the outputs of every group
            own = inputs.group[:, None] * offsets[-1] + torch.arange(offsets[-1])
            return traced_ensemble(self, x, self.schema.group_count * offsets[-1]).gather(1, own).T
        outputs = torch.zeros(inputs.rows, offsets[-1]).double()
        for group in inputs.group.unique().tolist():
            rows = inputs.group == group
            for own, booster in self._boosters_by_group[group]:
                scores = booster.predict(x[rows].numpy(), raw_score=True, num_threads=lightgbm_threads())
                outputs[rows, own] = torch.from_numpy(scores).view(len(scores), -1)
        return outputs.T

    @cached_property
    def _boosters_by_group(self) -> list[list[tuple[slice, Any]]]:
        """Lists each group's boosters, with the outputs that they give."""
        by_group: list[list[tuple[slice, Any]]] = [[] for _ in range(self.schema.group_count)]
        for place, booster in zip(booster_places(self.schema), self.boosters, strict=True):
            if booster is not None:
                by_group[place.task % self.schema.group_count].append((place.outputs, booster))
        return by_group

    def onnx_attributes(self) -> dict[str, list[Any]]:
        ensemble = BoostedTrees()
        for group, boosters in enumerate(self._boosters_by_group):
            for own, booster in boosters:
                first, width = group * self.schema.offsets[-1] + own.start, own.stop - own.start
                for number, tree in enumerate(booster.dump_model()["tree_info"]):
                    ensemble.add(tree["tree_structure"], first + number % width)
        return ensemble.attributes


@MODULES.register("squared")
class Squared(nn.Module):
    """Undoes the root that its inner module was fitted to: `lowest + factor * root ** 2`, each [O, 1]."""

    cpu_only = True
    lowest: Tensor
    factor: Tensor

    def __init__(self, schema: Schema, *, roots: dict[str, Any]) -> None:
        super().__init__()
        self.settings = {"name": "squared", "roots": roots}
        self.roots = MODULES.build(roots, schema)
        self.register_buffer("lowest", torch.zeros(schema.offsets[-1], 1, dtype=torch.float64))
        self.register_buffer("factor", torch.ones_like(self.lowest))

    def forward(self, inputs: Inputs) -> Tensor:
        return torch.as_tensor(self.lowest + self.factor * self.roots(inputs).double().relu().square())
