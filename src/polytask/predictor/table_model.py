"""Defines the data of a `Predictor`. The modules beside this one work on it, and `Predictor` offers them as methods."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from torch import Tensor

from polytask.predictor.unseen import MeanForUnseen
from polytask.tables.transform import Transform
from polytask.trained.model import AnyModel, Model
from polytask.trained.outputs import takes_unseen


@dataclass(repr=False, eq=False, kw_only=True)
class TableModel(Model):
    """Holds a model whose first step is a table's transform."""

    transform: Transform
    metrics: dict[str, Any] = field(default_factory=dict)  # its run's metrics.json
    residuals: dict[str, Tensor] = field(default_factory=dict)  # of held-out rows, for `predict(coverage=...)`
    background: dict[str, Tensor] = field(default_factory=dict)  # what `explain` compares a row with
    combine: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.transform = self.transform.on(self.device)

    @classmethod
    def of(cls, model: Model, transform: Transform) -> Self:
        """Puts the transform in front of a model of encoded rows."""
        return cls(**{own.name: getattr(model, own.name) for own in fields(Model)}, transform=transform)


def with_unseen_tasks(model: AnyModel) -> AnyModel:
    """Makes a model take unseen tasks, unless it does already, as one with a shared linear part does."""
    if takes_unseen(model.module) or not model.schema.groups:
        return model
    return replace(model, module=MeanForUnseen(model.schema, model.module).eval())
