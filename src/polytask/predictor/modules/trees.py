"""The modules of the tree baselines, which have a model per task."""

import importlib
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from polytask.columns.base import input_owners
from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, first_line
from polytask.predictor.storage import MODULES
from polytask.schema import Schema

ON_MACOS = sys.platform == "darwin"


def lightgbm_threads() -> int:
    """On macOS, LightGBM and PyTorch each load an OpenMP library, and LightGBM's crashes if it starts threads."""
    return 1 if ON_MACOS else torch.get_num_threads()


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except OSError as error:
        raise PolytaskError(
            f"{name} cannot load a library ({first_line(error)}). It needs OpenMP: `brew install libomp` on macOS, "
            "or the package libgomp1 on Debian."
        ) from None
    except ImportError:
        raise PolytaskError(
            f'This model needs {name}, of the trees extra. In a checkout: pip install ".[trees]"'
        ) from None


def tree_columns(schema: Schema, inputs: Inputs) -> Tensor:
    """Each input as its role shows it to trees. The numeric features come first, and then the categorical ones."""
    owners = input_owners()
    columns = [owners[name].tree_columns(features, inputs[name]) for name, features in schema.inputs.items()]
    return torch.cat([part.float() for part in columns], 1)


class PerTask(nn.Module):
    exportable = False
    cpu_only = True

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema = schema

    def outputs_of(self, task: int, x: Tensor) -> Tensor:
        """[rows, the task's width]"""
        raise NotImplementedError

    def _tasks(self, inputs: Inputs) -> Iterator[tuple[int, slice, Tensor]]:
        for group in inputs.group.unique().tolist():
            for target, first in enumerate(self.schema.offsets[:-1]):
                task = target * self.schema.group_count + group
                span = slice(first, self.schema.offsets[target + 1])
                yield task, span, inputs.group == group

    def forward(self, inputs: Inputs) -> Tensor:
        x = tree_columns(self.schema, inputs)
        outputs = torch.zeros(inputs.rows, self.schema.offsets[-1]).double()
        for task, span, rows in self._tasks(inputs):
            outputs[rows, span] = self.outputs_of(task, x[rows])
        return outputs.T


@MODULES.register("boosted")
class Boosted(PerTask):
    """LightGBM's models in its own text format, as bytes. A task without training labels has none, and outputs 0."""

    texts: Tensor

    def __init__(self, schema: Schema, *, sizes: list[int], leaves: int) -> None:
        super().__init__(schema)
        self.settings = {"name": "boosted", "sizes": sizes, "leaves": leaves}
        self.sizes = sizes
        self.fitted = leaves
        self.register_buffer("texts", torch.zeros(sum(sizes), dtype=torch.uint8))

    @cached_property
    def boosters(self) -> list[Any]:
        texts = (each.numpy().tobytes().decode() for each in self.texts.split(self.sizes))
        lightgbm = library("lightgbm")
        with library("threadpoolctl").threadpool_limits(lightgbm_threads(), "openmp"):  # loading has no such setting
            return [lightgbm.Booster(model_str=text) if text else None for text in texts]

    def outputs_of(self, task: int, x: Tensor) -> Tensor:
        if self.boosters[task] is None:
            return torch.zeros(1).double()
        outputs = self.boosters[task].predict(x.numpy(), raw_score=True, num_threads=lightgbm_threads())
        return torch.from_numpy(outputs).view(len(x), -1)


@MODULES.register("forest")
class Forest(PerTask):
    """All trees' nodes in one table. A leaf has the feature -1; `values` are class shares or means."""

    roots: Tensor  # [T, trees]
    features: Tensor
    thresholds: Tensor
    branches: Tensor  # [nodes, 3]: where a low, a high and a missing value go
    values: Tensor

    def __init__(self, schema: Schema, *, trees: int, nodes: int, depth: int) -> None:
        super().__init__(schema)
        self.settings = {"name": "forest", "trees": trees, "nodes": nodes, "depth": depth}
        self.depth = min(depth, nodes)
        self.fitted = (nodes + trees * len(schema.tasks)) // 2
        for name, shape in {"roots": (len(schema.tasks), trees), "features": (nodes,), "branches": (nodes, 3)}.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(nodes, dtype=torch.float64))
        self.register_buffer("values", torch.zeros(nodes, max(task.width for task in schema.targets)))

    def outputs_of(self, task: int, x: Tensor) -> Tensor:
        trees, target = self.roots.shape[1], self.schema.tasks[task]
        nodes = self.roots[task].repeat(len(x))
        walking = torch.arange(len(x) * trees)
        for _ in range(self.depth):
            walking = walking[self.features[nodes[walking]] >= 0]
            at = nodes[walking]
            value = x[walking // trees, self.features[at]]
            nodes[walking] = self.branches[at, (value > self.thresholds[at]) + 2 * value.isnan()]
        mean = self.values[nodes, : target.width].view(len(x), trees, -1).double().mean(1)
        return target.outputs_for_mean(mean)
