"""Scores a pass over held-out batches.

A task with one label for each row keeps its predictions, and gets all the metrics that it would on a table. The others
keep only their metrics' state.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torchmetrics
from torch import Tensor

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.core.errors import PolytaskError, first_line
from polytask.core.ranks import RankInfo, gathered_objects
from polytask.loaders.batches import Labels, Part, described, labels_in
from polytask.loaders.layout import looking
from polytask.loaders.losses import loss_sum, matched
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.tasks import StatedTask
from polytask.metrics.scores import Scores, score
from polytask.metrics.streamed import streamed_metrics
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.metrics.values import LOSS, SCORE, MetricValues
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema

ALONE = RankInfo()


class Scorer:
    """Is shown each batch by `add`. All ranks must then ask for the `scores`."""

    def __init__(self, network: BackboneNetwork) -> None:
        self.network, self.tasks, self.device = network, network.tasks, device_of(network)
        self.rows: list[dict[int, tuple[Tensor, Tensor, Tensor]]] = []  # by batch and task: predictions and `Labels`
        self.counts: Counter[int] = Counter()  # by task, its labels
        self.losses: defaultdict[int, float] = defaultdict(
            float
        )  # summed, of tasks that are streamed or have their own
        self.dense: dict[int, Any] = {}  # by task, its `streamed_metrics`
        self.own = [
            {name: self._fresh(metric) for name, metric in _own_metrics(stated).items()} for stated in self.tasks
        ]

    def _fresh(self, metric: torchmetrics.Metric) -> torchmetrics.Metric:
        fresh = metric.clone().to(self.device)
        fresh.reset()
        return fresh

    def add(self, part: Part) -> None:
        network = self.network
        labels = labels_in(part, self.tasks, network.schema, self.device)
        labels = {task: own for task, own in labels.items() if task in network.usable_tasks}
        self.rows.append({})
        for task, outputs in network(part.x, list(labels)).items():
            stated = self.tasks[task]
            outputs, own = matched(stated, outputs, labels[task], network.members)
            count, is_streamed = int(own.observed.sum()), stated.is_custom or outputs.ndim > 2
            if not is_streamed:
                activated = network.activated(task, outputs.cpu().double())
                self.rows[-1][task] = (activated.T, own.values.cpu(), own.observed.cpu())
            if count:
                self.counts[task] += count
                if callable(stated.loss) or (is_streamed and not stated.loss):
                    self.losses[task] += float(loss_sum(stated, outputs, own, network.members))
                if is_streamed or self.own[task]:
                    self._update(task, outputs, own)

    def _update(self, task: int, outputs: Any, labels: Labels) -> None:
        """Shows the metrics the labelled positions, as rows. One that asks for `whole_rows` gets the batch as it is."""
        stated, target = self.tasks[task], self.tasks[task].task
        whole = rows = (outputs, labels.values)
        if not stated.is_custom:
            activated = self.network.activated(task, outputs)
            values = labels.values.long() if target.has_classes else labels.values
            rows = (self.network.as_predicted(task, activated[:, labels.observed]), values[labels.observed])
            if not target.label_shape:
                values = values.where(labels.observed, -1 if target.has_classes else torch.nan)
            whole = (self.network.as_predicted(task, activated), values)
            if outputs.ndim > 2 and (streamed := self._streamed(task)) is not None:
                streamed.update(*rows)
        for name, metric in self.own[task].items():
            shown = whole if getattr(metric, "whole_rows", False) else rows
            try:
                metric.update(*shown)
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise PolytaskError(
                    f"The metric {name!r} of {stated.name!r} fails on predictions that are {described(shown[0])} and "
                    f"labels that are {described(shown[1])}: {first_line(error)}. Choose one that takes those."
                ) from error

    def _streamed(self, task: int) -> Any:
        if task not in self.dense:
            metrics = streamed_metrics(self.tasks[task].task)
            self.dense[task] = metrics and metrics(self.tasks[task].task).to(self.device)
        return self.dense[task]

    def scores(self, here: RankInfo = ALONE) -> Scores:
        """Joins what the ranks have seen, and scores it."""
        rows, counts, losses, dense = zip(
            *gathered_objects((self.rows, self.counts, dict(self.losses), set(self.dense)), here), strict=True
        )
        self.rows, self.counts = [batch for of_rank in rows for batch in of_rank], sum(counts, Counter())
        streamed = set().union(*dense)
        schema, predicted = self.predicted()
        scores = score(schema, predicted.predictions, predicted.split)
        tasks: dict[str, MetricValues] = {}
        for task, stated in enumerate(self.tasks):
            found: dict[str, Any] = {}
            if count := self.counts[task]:
                found = {name: _value(stated, name, metric) for name, metric in self.own[task].items()}
                if task in streamed and self._streamed(task) is not None:
                    found |= {
                        name: float(value) for name, value in self.dense[task].compute().items() if name not in found
                    }
            found |= {name: value for name, value in scores.tasks.get(stated.name, {}).items() if name not in found}
            if any(task in of_rank for of_rank in losses):
                found[LOSS] = sum(of_rank.get(task, 0) for of_rank in losses) / count
            if self.own[task] or stated.name not in scores.tasks:
                found = _with_score(stated, found) | {"rows": count}
            tasks[stated.name] = {
                name: value if value is not None and math.isfinite(value) else None for name, value in found.items()
            }
        return replace(scores, tasks=tasks | {name: own for name, own in scores.tasks.items() if name not in tasks})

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
        unseen = {at for at, stated in enumerate(self.tasks) if not self.counts[at] and not stated.is_custom}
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
    for loss in own_losses(network.tasks):
        loss.to(scorer.device)
    with looking(network):
        for part in filter(None, parts):
            scorer.add(part.to(scorer.device))
    return scorer


def own_losses(tasks: Sequence[StatedTask]) -> list[torch.nn.Module]:
    return [stated.loss for stated in tasks if isinstance(stated.loss, torch.nn.Module)]


def _own_metrics(stated: StatedTask) -> dict[str, torchmetrics.Metric]:
    return {name: metric for name, metric in stated.metrics.items() if isinstance(metric, torchmetrics.Metric)}


def _value(stated: StatedTask, name: str, metric: torchmetrics.Metric) -> float:
    value = metric.compute()
    if not isinstance(value, float | int) and not (isinstance(value, Tensor) and value.numel() == 1):
        raise PolytaskError(
            f"The metric {name!r} of {stated.name!r} gives {described(value)}. It must give one number."
        )
    return float(value)


def _with_score(stated: StatedTask, found: Mapping[str, Any]) -> dict[str, Any]:
    """Puts the main metric first, and adds it as `score`, negated if it is an error.

    That is the first metric of which it is known whether more is better.
    """
    directions = metric_directions(stated)
    main = next((name for name in found if name in directions), None)
    if main is None or found[main] is None:
        return {LOSS: None, **found, SCORE: None}
    return {main: found[main], **found, SCORE: -found[main] if directions[main] else found[main]}


def metric_directions(stated: StatedTask) -> dict[str, bool]:
    """Says for each metric that a task may have whether lower is better, if that is known."""
    task, streamed = stated.task, streamed_metrics(stated.task)
    of_kind = {name: metric.lower_is_better for name, metric in task.metrics.items() if metric.ideal is None}
    own = {name: metric.higher_is_better for name, metric in _own_metrics(stated).items()}
    built_in = of_kind | (streamed.lower_is_better if streamed else {}) | {LOSS: True}
    known = {name: lower for name, lower in built_in.items() if name not in own}
    return known | {name: not higher for name, higher in own.items() if higher is not None}
