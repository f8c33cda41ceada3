"""What a solved model is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from torch import nn

from polytask.core.batch import Batch
from polytask.core.registry import Registry
from polytask.core.settings import Count, Record
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.design import Clip
from polytask.tables.inputs.transform import Transform

# Classes whose fields are their settings. `solve` has an implementation for each.
SOLVED: Registry[Any] = Registry("model", "polytask.learners.solved.models")
OTHER_MODELS = "Use a neural model, or model=lightgbm."  # for a kind of task that a model cannot fit


class DesignOptions(Record):
    """The `model.` settings of every model that reads a plain matrix."""

    scale: bool = True
    levels: Count = 100
    clip: Clip = False  # hold each column within the range of the training rows, or only its values far outside


@dataclass(frozen=True)
class Problem:
    schema: Schema
    transform: Transform
    rows: Batch
    val: Split | None
    options: DesignOptions
    seed: int
    tick: Callable[[], None]  # shows that work goes on
    rounds: list[int] | None = None  # those of an earlier fit, to repeat without validation


@dataclass(frozen=True)
class Solved:
    module: nn.Module
    schema: Schema
    history: list[dict[str, Any]]  # the rows of history.csv
    rounds: list[int] = field(default_factory=lambda: [1])
    summary: dict[str, Any] = field(default_factory=dict)  # for metrics.json
    learned: dict[str, dict[str, Any]] = field(default_factory=dict)  # arrays with `tasks` and `features`, per fit


@singledispatch
def solve(model: Any, problem: Problem) -> Solved:
    raise NotImplementedError(type(model))
