"""Reads the batches of encoded rows, such as a table's, which polytask's own loaders yield."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.ranks import broadcast, gathered_objects
from polytask.metrics.scores import Scores, score
from polytask.nn.bias import as_logged
from polytask.nn.network import Network
from polytask.rows.dataset import Split
from polytask.trained.outputs import activate, infer
from polytask.training.batching.loader import StepLoader, WholeSplit
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings
from polytask.training.source import Source
from polytask.training.stage import Stage
from polytask.training.step import RowObjective


class RowSource(Source):
    """Takes the steps of a `StepLoader` as they are, and scores a split, which comes as one batch, at once.

    Args:
        loader: The training loader, or one like it.
        metrics: The only metrics to compute. By default all are.
        predict: Maps a network to its predictions for the validation rows, in place of a plain forward pass.
    """

    def __init__(
        self,
        loader: StepLoader,
        metrics: Collection[str] | None = None,
        predict: Callable[[Network], np.ndarray] | None = None,
    ) -> None:
        super().__init__(loader.sampler.batch_size)
        self.entire_space, self.metrics, self.predict = loader.entire_space, metrics, predict

    def objective_for(self, network: Network, settings: TrainingSettings, stage: Stage) -> RowObjective:
        return RowObjective(network, settings, stage)

    def start_epoch(self, trainer: Trainer) -> None:
        loader = trainer.train_dataloader
        if isinstance(loader, StepLoader):
            if loader.entire_space != self.entire_space:
                raise PolytaskError(
                    "This loader labels funnels otherwise than the model needs. Call fit(module, datamodule=data)."
                )
            loader.follow(trainer)

    def step(self, batch: Any, device: torch.device) -> Step:
        _require_rows(batch)
        return batch

    def inputs(self, batch: Any, device: torch.device) -> Inputs:
        _require_rows(batch)
        rows = batch.batch if isinstance(batch, Step) else batch.split.rows
        return rows.inputs.to(device)

    def predictions(self, network: Network, x: Any) -> dict[str, Any]:
        if not isinstance(x, Inputs):
            raise PolytaskError("This module takes encoded rows. For a frame, call module.predictor().predict(frame).")
        targets = network.schema.targets
        parts = activate(network.schema, network(x).float(), x).split([task.width for task in targets], 1)
        return {task.name: task.main(part) for task, part in zip(targets, parts, strict=True)}

    def start_scoring(self, loaders: dict[Any, Any]) -> None:
        super().start_scoring(loaders)
        self._scores: dict[int, Scores] = {}

    def collect(self, network: Network, batch: Any, loader: int) -> None:
        _require_rows(batch)
        predictions = self.predict(network) if self.predict else self._predictions(network, batch.split)
        measure = partial(score, network.schema, predictions, batch.split, only=self.metrics)
        self._scores[loader] = broadcast(measure, self.here)

    def _predictions(self, network: Network, split: Split) -> np.ndarray:
        """Predicts for all rows. Every rank holds them, and predicts its share."""
        share_size = -(-len(split) // self.here.ranks)
        own_rows = slice(self.here.rank * share_size, (self.here.rank + 1) * share_size)
        with as_logged(network):
            share = infer(network.schema, network, split.rows.inputs.take(own_rows))
        return np.concatenate(gathered_objects(share, self.here))

    def scores(self) -> tuple[Scores | None, dict[int, Scores]]:
        return next(iter(self._scores.values()), None), self._scores if len(self.loaders) > 1 else {}


def _require_rows(batch: Any) -> None:
    if not isinstance(batch, Step | WholeSplit):
        raise PolytaskError("This module was built for a TableDataModule. Give the Trainer that.")
