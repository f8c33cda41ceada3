"""Reads the batches `(x, {task: labels})` of a user's own loaders."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed
from torch.utils.data import DistributedSampler

from polytask.core.batch import Batch
from polytask.core.devices import CPU
from polytask.core.errors import PolytaskError
from polytask.core.ranks import RankInfo, broadcast, gathered_objects
from polytask.metrics.scores import Scores, score
from polytask.nn.funnels import over_entire_space
from polytask.nn.network import Network
from polytask.rows.dataset import Split
from polytask.trained.outputs import activate
from polytask.training.backbone.network import BackboneNetwork, as_inputs
from polytask.training.batching.loader import WholeSplit
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings
from polytask.training.sources.base import Source
from polytask.training.sources.labels import Labels, batches_in, inputs_and_labels, is_labelled
from polytask.training.sources.meetings import Meetings, meetings_for
from polytask.training.step import Objective

BATCH_SIZE = 16  # the loader's is unknown; at this one Adam's default rate is 0.001

Predicted = tuple[np.ndarray, Labels]  # a batch's predictions [B, O], and its labels on the CPU


class LoaderSource(Source):
    """Checks and packs each batch's labels, and scores each loader's batches together, over all ranks."""

    draws_at_random = True

    def __init__(self, network: BackboneNetwork, settings: TrainingSettings) -> None:
        super().__init__(BATCH_SIZE)
        self.encoder, self.schema, self.settings = network.encoder, network.schema, settings
        self._meetings: Meetings | None = None

    def setup(self, here: RankInfo) -> None:
        super().setup(here)
        self.encoder.update_copies()

    def start_training(self, trainer: Trainer, objective: Objective) -> None:
        objective.pools_lone_tasks = trainer.accumulate_grad_batches > 1
        self._meetings = meetings_for(objective, self.settings, len(self.schema.tasks))

    def step(self, batch: Any, device: torch.device) -> Step:
        """Joins a batch of each loader into one step, and counts each task's labelled rows over all ranks."""
        parts, labelled = zip(*(self._unpacked(part, device) for part in batches_in(batch)), strict=True)
        values, shaped = Labels.concatenate(labelled)
        means = values.new_tensor([task.mean for task in self.schema.targets])
        scales = values.new_tensor([task.scale for task in self.schema.targets])
        labels = ((values - means) / scales).nan_to_num()
        rows = Batch(as_inputs(parts, len(labels), device), labels, ~values.isnan(), torch.ones_like(labels), shaped)
        if self.settings.model["entire_space"]:
            rows = over_entire_space(self.schema, rows)
        counts = rows.observed.sum(0).float()
        if self.here.ranks > 1:
            distributed.all_reduce(counts)
        return Step(rows, counts, (counts > 0).cpu(), len(labels) * self.here.ranks)

    def start_step(self, trainer: Trainer, objective: Objective, step: Step, index: int) -> None:
        if self._meetings:
            objective.ends_step = (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
            self._meetings.count(step.active, objective.ends_step)

    def end_epoch(self) -> None:
        if self._meetings:
            self._meetings.require_some()

    def inputs(self, batch: Any, device: torch.device) -> Any:
        _refuse_rows(batch)
        is_wrapped = is_labelled(batch) or (isinstance(batch, list | tuple) and len(batch) == 1)
        return batch[0] if is_wrapped else batch

    def collect(self, network: Network, batch: Any, device: torch.device) -> Predicted:
        inputs, labels = self._unpacked(batch, device)
        predictions = activate(self.schema, network(inputs).cpu().double(), inputs)
        return predictions.numpy(), labels.map(Tensor.cpu)

    def _unpacked(self, batch: Any, device: torch.device) -> tuple[Any, Labels]:
        _refuse_rows(batch)
        return inputs_and_labels(batch, self.schema, device)

    def scores(self, loaders: list[Any]) -> tuple[Scores | None, dict[int, Scores]]:
        """Scores each loader apart. For the callbacks, it scores each task on the first loader that has its labels."""
        own = {index: _unpadded(batches, loaders[index]) for index, batches in self.collected.items()}
        of_ranks = gathered_objects(own, self.here)
        by_loader = {
            index: _joined(batches)
            for index in range(len(loaders))
            if (batches := [batch for of_rank in of_ranks for batch in of_rank.get(index, ())])
        }
        if not by_loader:
            return None, {}

        def measure() -> tuple[Scores, dict[int, Scores]]:
            apart = {index: self._score(*rows) for index, rows in by_loader.items()} if len(loaders) > 1 else {}
            return self._score(*_first_labels(by_loader)), apart

        return broadcast(measure, self.here)

    def _score(self, predictions: np.ndarray, labels: Labels) -> Scores:
        values = labels.values.double().numpy()
        split = Split.of(self.schema, as_inputs((), len(values), CPU), values, np.arange(len(values)))
        return score(self.schema, predictions, replace(split, rows=replace(split.rows, shaped_labels=labels.shaped)))


def _refuse_rows(batch: Any) -> None:
    if isinstance(batch, Step | WholeSplit):
        raise PolytaskError("This module was built for a loader of (x, {task: labels}). Give the Trainer that.")


def _joined(batches: list[Predicted]) -> Predicted:
    return np.concatenate([batch[0] for batch in batches]), Labels.concatenate([batch[1] for batch in batches])


def _first_labels(loaders: dict[int, Predicted]) -> Predicted:
    """Joins the rows of all loaders, in which each task keeps the labels of the first that has any."""
    kept, is_taken = [], torch.tensor(False)
    for predictions, labels in loaders.values():
        kept.append((predictions, labels._replace(values=labels.values.masked_fill(is_taken, torch.nan))))
        is_taken = is_taken | ~labels.values.isnan().all(0)
    return _joined(kept)


def _unpadded(batches: list[Predicted], loader: Any) -> list[Predicted]:
    """Drops the item with which a `DistributedSampler` fills up a rank's short share, since another rank has it."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler = getattr(batch_sampler or loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return batches
    real_items = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
    if batch_sampler is None:  # an item is a whole batch
        return batches[:real_items]
    predictions, labels = _joined(batches)
    rows_per_item, rest = divmod(len(predictions), len(sampler))
    if rest or real_items >= len(sampler):  # the loader was cut short before its padding, or has none
        return batches
    real_rows = real_items * rows_per_item
    return [(predictions[:real_rows], labels.map(lambda tensor: tensor[:real_rows]))]
