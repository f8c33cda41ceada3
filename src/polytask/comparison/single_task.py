"""Lets the single-task models of a comparison on loaders predict as one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from polytask.loaders.data import feeds_of
from polytask.loaders.feeds import HeldOutLoader, for_tasks
from polytask.loaders.scoring import scorer_of
from polytask.predictor.backbone import BackbonePredictor


@dataclass(frozen=True)
class SingleTaskModels:
    """Holds a model for each task, which can be saved and exported on its own."""

    by_task: Mapping[str, BackbonePredictor]

    @property
    def metrics(self) -> dict[str, Any]:
        """Has each task's `val` and `test` metrics."""
        return {
            split: {task: model.metrics[split][task] for task, model in self.by_task.items()}
            for split in ("val", "test")
        }

    def predict(self, x: Any) -> dict[str, Any]:
        """Predicts every task for one batch, each with its own model."""
        return {task: model.predict(x)[task] for task, model in self.by_task.items()}

    def evaluate(self, loader: Any) -> dict[str, Any]:
        """Scores labelled batches, and returns each task's metrics under `tasks`."""
        feeds, tasks = feeds_of(loader, "given", list(self.by_task)), {}
        for task, model in self.by_task.items():
            own = for_tasks(feeds, [stated.name for stated in model.network.tasks])
            tasks[task] = scorer_of(model.network, chain.from_iterable(HeldOutLoader(own))).scores().tasks[task]
        return {"tasks": tasks}
