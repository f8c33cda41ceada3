"""Defines a trained module with the schema of its tasks, and scores it on encoded rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.devices import CPU, on_device
from polytask.metrics.scores import Scores, score
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.trained.outputs import infer


@dataclass(repr=False, eq=False)
class Model:
    """Holds what a strategy returns. It knows nothing of where its inputs come from."""

    schema: Schema
    module: nn.Module
    thresholds: dict[str, float] = field(default_factory=dict)
    memory: dict[str, Tensor] = field(default_factory=dict)  # what its strategy needs to go on learning later
    learned: dict[str, dict[str, Any]] = field(default_factory=dict)  # arrays for the run folder; not stored with it
    device: torch.device = CPU  # where it predicts


AnyModel = TypeVar("AnyModel", bound=Model)


def predictions_for(model: Model, inputs: Inputs) -> np.ndarray:
    return infer(model.schema, on_device(model.module, model.device), inputs)


def predicted_on(model: Model, split: Split) -> Predicted:
    return Predicted(split, predictions_for(model, split.rows.inputs))


def class_chances(model: Model, inputs: Inputs) -> dict[int, Tensor]:
    """Returns the probabilities [N, classes] of each target that has classes, by its position."""
    targets = model.schema.targets
    parts = torch.from_numpy(predictions_for(model, inputs)).split([target.width for target in targets], 1)
    return {
        at: part if part.shape[1] > 1 else torch.cat([1 - part, part], 1)
        for at, part in enumerate(parts)
        if targets[at].classes
    }


def scores_on(model: Model, split: Split, only: Collection[str] | None = None) -> Scores:
    return score(model.schema, predictions_for(model, split.rows.inputs), split, model.thresholds, only)
