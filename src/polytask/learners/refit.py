"""`refit=true` runs the same strategy once more, on training and validation rows together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from polytask.rows.dataset import Dataset, Split
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


class Refitter:
    """With no rows left to validate on, each stage runs for the epochs that served it best, and choices stand."""

    def __init__(self, fitter: Fitter, epochs: Callable[[str], Sequence[int]], decisions: dict[str, Any]) -> None:
        """`epochs` takes a stage's name."""
        self.fitter, self.epochs, self.decisions = fitter, epochs, decisions

    def __getattr__(self, name: str) -> Any:
        return getattr(self.fitter, name)

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        epochs = self.epochs(stage.name)
        return self.fitter.fit(replace(stage, name=f"refit-{stage.name}", epochs=epochs), init)

    def on(self, data: Dataset) -> "Refitter":
        return Refitter(self.fitter.on(data), self.epochs, self.decisions)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions[name]


def as_refitted(val: Split, refitted: Dataset) -> Split:
    """Returns the validation rows with their inputs as the refit encodes them. Streamed rows get blank ones.

    An id is a position in a file. Of the labelled rows that share one, the validation file's comes last.
    """
    train = refitted.train
    labelled = np.flatnonzero(train.rows.observed.any(1).numpy())
    by_id = labelled[np.argsort(train.ids[labelled], kind="stable")]
    found = by_id[np.searchsorted(train.ids[by_id], val.ids, side="right") - 1]
    inputs = refitted.schema.blank_inputs(len(val)) if refitted.shards else train.rows.inputs.take(torch.tensor(found))
    return replace(val, rows=replace(val.rows, inputs=inputs.replace(group=val.rows.inputs.group)))
