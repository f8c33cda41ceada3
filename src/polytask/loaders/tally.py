"""Keeps the running metrics of one task on a user's loaders: its loss, a dense task's metrics and the user's own."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torchmetrics
from torch import Tensor

from polytask.core.devices import device_of
from polytask.core.errors import PolytaskError, first_line
from polytask.core.ranks import RankInfo, gathered_objects
from polytask.loaders.batches import Labels, described
from polytask.loaders.losses import labelled_positions, loss_sum, takes_whole_rows
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.tasks import StatedTask
from polytask.metrics.streamed import streamed_metrics
from polytask.metrics.values import LOSS, SCORE


class Tally:
    """Holds no more than its metrics' state, however many batches it is shown."""

    def __init__(self, network: BackboneNetwork, task: int) -> None:
        self.network, self.task, self.stated = network, task, network.tasks[task]
        self.count, self.is_dense = 0, False
        self.loss: float | None = None  # the sum, unless a metric of the task's kind stands for it
        self.own = {name: metric.clone().to(device_of(network)) for name, metric in _own_metrics(self.stated).items()}
        for metric in self.own.values():
            metric.reset()
        of_positions = streamed_metrics(self.stated.task)
        self.dense = of_positions(self.stated.task).to(device_of(network)) if of_positions else None

    def add(self, outputs: Any, labels: Labels) -> None:
        """Takes what `matched` returns."""
        stated = self.stated
        if not labels.observed.any():
            return
        self.count += int(labels.observed.sum())
        self.is_dense = not stated.is_custom and outputs.ndim > 2
        if callable(stated.loss) or (self.is_dense and not stated.loss):
            self.loss = (self.loss or 0) + float(loss_sum(stated, outputs, labels, self.network.members))
        if not self.is_dense and not self.own:
            return
        whole, rows = self._predictions_and_labels(outputs, labels)
        if self.is_dense and self.dense is not None:
            self.dense.update(*rows)
        for name, metric in self.own.items():
            predicted, true = whole if takes_whole_rows(metric) else rows
            try:
                metric.update(predicted, true)
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise PolytaskError(
                    f"The metric {name!r} of {stated.name!r} fails on predictions that are {described(predicted)} and "
                    f"labels that are {described(true)}: {first_line(error)}. Choose one that takes those."
                ) from error

    def _predictions_and_labels(self, outputs: Any, labels: Labels) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        """Returns them in the batch's own shape, and with a row for each labelled position."""
        network, target, (values, observed) = self.network, self.stated.task, labels
        if self.stated.is_custom:
            return (outputs, values), labelled_positions(self.stated, outputs, values)
        activated = network.activated(self.task, outputs)
        if not target.label_shape:
            values = (
                values.where(observed, -1).long()
                if target.has_classes
                else values.where(observed, torch.nan).to(activated.dtype)
            )
        whole = network.as_predicted(self.task, activated), values
        return whole, (network.as_predicted(self.task, activated[:, observed]), values[observed])

    def join_ranks(self, here: RankInfo) -> None:
        """Adds what the other ranks have counted. torchmetrics joins its own states."""
        counts, are_dense, losses = zip(*gathered_objects((self.count, self.is_dense, self.loss), here), strict=True)
        self.count, self.is_dense = sum(counts), any(are_dense)
        for metric in self.own.values():
            metric.dist_sync_fn = metric.dist_sync_fn or partial(_gathered_states, here)
        self.loss = None if set(losses) == {None} else sum(filter(None, losses))

    def values(self, of_rows: Mapping[str, Any] | None) -> dict[str, Any]:
        """Returns all of the task's metrics. `of_rows` has those of its kind, if it has one label a row."""
        found: dict[str, Any] = {name: self._own_value(name) for name in self.own} if self.count else {}
        dense = self.dense.compute() if self.is_dense and self.dense is not None else {}
        of_kind = of_rows or {name: float(value) for name, value in dense.items()}
        found |= {name: value for name, value in of_kind.items() if name not in found}
        if self.loss is not None:
            found[LOSS] = self.loss / self.count
        return found if of_rows and not self.own else self._with_score(found) | {"rows": self.count}

    def _own_value(self, name: str) -> float:
        value = self.own[name].compute()
        if not isinstance(value, float | int) and not (isinstance(value, Tensor) and value.numel() == 1):
            raise PolytaskError(
                f"The metric {name!r} of {self.stated.name!r} gives {described(value)}. It must give one number."
            )
        return float(value)

    def _with_score(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """Puts the main metric first, and adds it as `score`, negated if it is an error.

        The main metric is the first of which it is known whether more is better.
        """
        directions = metric_directions(self.stated)
        main = next((name for name in found if name in directions), None)
        if main is None or found[main] is None:
            return {LOSS: None, **found, SCORE: None}
        return {main: found[main], **found, SCORE: -found[main] if directions[main] else found[main]}


def _gathered_states(here: RankInfo, state: Tensor, group: Any = None) -> list[Tensor]:
    """Leaves out the ranks without rows, whose empty state has another shape and type."""
    return [own.to(state.device) for own in gathered_objects(state.cpu(), here) if own.numel()] or [state]


def _own_metrics(stated: StatedTask) -> dict[str, torchmetrics.Metric]:
    return {name: metric for name, metric in stated.metrics.items() if isinstance(metric, torchmetrics.Metric)}


def metric_directions(stated: StatedTask) -> dict[str, bool]:
    """Says for each metric that a task may have whether lower is better, if that is known."""
    task, streamed = stated.task, streamed_metrics(stated.task)
    of_kind = {name: metric.lower_is_better for name, metric in task.metrics.items() if metric.ideal is None}
    own = {name: metric.higher_is_better for name, metric in _own_metrics(stated).items()}
    built_in = of_kind | (streamed.lower_is_better if streamed else {}) | {LOSS: True}
    known = {name: lower for name, lower in built_in.items() if name not in own}
    return known | {name: not higher for name, higher in own.items() if higher is not None}
