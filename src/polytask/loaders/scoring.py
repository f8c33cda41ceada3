"""Scores a pass over held-out batches.

A task with one label for each row keeps its predictions, and gets all the metrics that it would on a table. The others
keep only their metrics' state.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.core.ranks import RankInfo, gathered_objects
from polytask.loaders.batches import Part, labels_in
from polytask.loaders.layout import looking
from polytask.loaders.losses import matched
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.tally import Tally
from polytask.metrics.scores import Scores, score
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.metrics.values import SCORE, MetricValues
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema

ALONE = RankInfo()


class Scorer:
    """Is shown each batch by `add`. All ranks must then ask for the `scores`."""

    def __init__(self, network: BackboneNetwork) -> None:
        self.network, self.tasks, self.device = network, network.tasks, device_of(network)
        self.rows: list[dict[int, tuple[Tensor, Tensor, Tensor]]] = []  # by batch and task: predictions and `Labels`
        self.tallies = [Tally(network, task) for task in range(len(self.tasks))]

    def add(self, part: Part) -> None:
        network = self.network
        labels = labels_in(part, self.tasks, network.schema, self.device)
        self.rows.append({})
        for task, outputs in network(part.x, [task for task in labels if task in network.usable_tasks]).items():
            outputs, own = matched(self.tasks[task], outputs, labels[task], network.members)
            self.tallies[task].add(outputs, own)
            if not self.tasks[task].is_custom and outputs.ndim == 2:
                activated = network.activated(task, outputs.cpu().double())
                self.rows[-1][task] = (activated.T, own.values.cpu(), own.observed.cpu())

    def scores(self, here: RankInfo = ALONE) -> Scores:
        """Joins what the ranks have seen, and scores it."""
        self.rows = [batch for of_rank in gathered_objects(self.rows, here) for batch in of_rank]
        for tally in self.tallies:
            tally.join_ranks(here)
        schema, predicted = self.predicted()
        of_rows = score(schema, predicted.predictions, predicted.split)
        tasks = {
            tally.stated.name: _defined(tally.values(of_rows.tasks.get(tally.stated.name))) for tally in self.tallies
        }
        products = {name: own for name, own in of_rows.tasks.items() if name not in tasks}  # of funnels
        return replace(of_rows, tasks=tasks | products)

    def intervals(self, scores: Scores) -> dict[str, Any]:
        """Returns `intervals_and_counts` for the tasks with one label a row. The summary has them only if all tasks do."""
        schema, predicted = self.predicted()
        if not schema.targets:
            return {}
        found = intervals_and_counts(schema, predicted, score(schema, predicted.predictions, predicted.split))
        is_whole = not any(SCORE in own for own in scores.tasks.values())
        return {key: value for key, value in found.items() if is_whole or not key.startswith("summary")}

    def predicted(self) -> tuple[Schema, Predicted]:
        """Returns the tasks with one label a row, and their predictions. Both are NaN in a batch that lacks the task."""
        kept = {task for batch in self.rows for task in batch}
        unseen = {at for at, stated in enumerate(self.tasks) if not self.tallies[at].count and not stated.is_custom}
        tasks = [task for task in sorted(kept | unseen) if {*self.network.schema.chains[task]} <= kept | unseen]
        schema = Schema(targets=tuple(self.tasks[task].task for task in tasks))
        sizes = [len(next(iter(batch.values()))[0]) if batch else 0 for batch in self.rows]
        count = sum(sizes)
        predictions, values = np.full((count, schema.offsets[-1]), np.nan), np.full((count, len(tasks)), np.nan)
        shaped = {
            at: torch.zeros(count, *target.label_shape, dtype=target.label_dtype)
            for at, target in enumerate(schema.targets)
            if target.label_shape
        }
        for batch, end, size in zip(self.rows, np.cumsum(sizes), sizes, strict=True):
            rows = slice(end - size, end)
            for at, task in ((at, task) for at, task in enumerate(tasks) if task in batch):
                activated, labels, observed = batch[task]
                predictions[rows, schema.offsets[at] : schema.offsets[at + 1]] = activated
                if at in shaped:
                    shaped[at][rows], labels = labels, torch.zeros(size)
                values[rows, at] = labels.where(observed, torch.nan)
        group = torch.zeros(count, dtype=torch.int64)
        split = Split.of(schema, Inputs(group, group, group, group), values, np.arange(count))
        return schema, Predicted(replace(split, rows=replace(split.rows, shaped_labels=shaped)), predictions)


def scorer_of(network: BackboneNetwork, parts: Iterable[Part | None]) -> Scorer:
    """Shows a new scorer these batches, outside any Trainer."""
    scorer = Scorer(network)
    with looking(network):
        for part in filter(None, parts):
            scorer.add(part.to(scorer.device))
    return scorer


def _defined(values: Mapping[str, Any]) -> MetricValues:
    return {name: value if value is not None and math.isfinite(value) else None for name, value in values.items()}
