"""Defines the validation metric that picks the checkpoint."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from polytask.core.bounds import TOBIT_R2
from polytask.core.errors import PolytaskError, listing, suggest
from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.scores import Outcome, Scores, mean, outcomes, rows_by_task, target_outcomes
from polytask.metrics.values import WEIGHTED, all_metrics, is_metric, selection_value, with_weights
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tasks.base import Task

ROWS_TO_STOP_ALONE = 50
FEW_ROWS, SEVERAL_TASKS = 300, 3
STANDARD_ERROR = 0.7  # of a mean log loss, as a share of it, times the root of the rows
SUMMARIES = ("", "mean", "pooled")  # the scopes that name no task

Rank = tuple[float, float]  # more is better; the second breaks ties


class Monitored(NamedTuple):
    """Holds what a monitor's name says."""

    scope: str  # a task, or one of SUMMARIES
    metric: str  # its plain name
    outcomes: list[Outcome]  # those in its scope

    @classmethod
    def named(cls, name: str, schema: Schema, further: Collection[str] = ()) -> "Monitored":
        scopes = dict.fromkeys(SUMMARIES, outcomes(schema))
        for outcome in outcomes(schema):
            scopes |= {task: [outcome] for task in outcome.task_names(schema)}
        scope, _, last = name.rpartition(".")
        metric = last.removeprefix(WEIGHTED)
        if name in further:
            return cls(scope, last, scopes[scope])
        if scope not in scopes and scope in (outcome.name for outcome in outcomes(schema)):
            raise PolytaskError(
                f"monitor={name} names a label, and with a task column the tasks are named after its values. "
                f"Use monitor={last} for their mean, monitor=pooled.{last}, or one task: {listing(list(scopes)[len(SUMMARIES) :], 3)}."
            )
        if scope not in scopes or not (is_metric(metric) or (metric, scope) == ("score", "")):
            prefix = WEIGHTED * last.startswith(WEIGHTED)
            valid = [
                f"{valid_scope}{'.' * bool(valid_scope)}{prefix}{other}"
                for valid_scope in scopes
                for other in metrics_of(scopes[valid_scope])
            ]
            raise PolytaskError(f"Unknown monitor {name!r}. {suggest(name, [prefix + 'score', *valid, *further])}")
        if metric in all_metrics() and (ideal := all_metrics()[metric].ideal) is not None:
            raise PolytaskError(
                f"monitor={name} cannot rank checkpoints: {metric} is best at {ideal}, not at its highest or lowest. "
                f"Monitor one of: {listing(metrics_of(scopes[scope]))}."
            )
        return cls(scope, metric, scopes[scope])

    @property
    def measured(self) -> list[Outcome]:
        """Lists the outcomes in its scope whose kind has the metric."""
        return [outcome for outcome in self.outcomes if self.metric in ("score", *outcome.metrics)]


def metrics_of(chosen: Sequence[Outcome]) -> list[str]:
    """Lists the metrics that can be monitored."""
    metrics = {name: metric for outcome in chosen for name, metric in outcome.target.all_metrics.items()}
    return [name for name, metric in metrics.items() if metric.ideal is None]


class Monitor:
    """Follows `score`, a metric (its mean over the tasks), `<task>.<metric>` or `pooled.<metric>`.

    A task that has weights is judged with them, whether or not the metric is spelt `weighted_<metric>`.
    `name` is spelt so if they are among `val`. In a mean, a task with few labels counts less.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        val: Split | None = None,
        weighs_tasks: bool = True,
        further: Mapping[str, bool] = {},
    ) -> None:
        """`further` has more names that it may follow, each with whether lower is better."""
        self.weighs_tasks = weighs_tasks
        monitored = Monitored.named(name, schema, further)
        self.scope, self.metric = monitored.scope, monitored.metric
        self.needs = {self.metric, TOBIT_R2} | {
            name for target in schema.targets for name in (target.main_metric, target.loss_metric)
        }
        self.lower_is_better = further.get(
            name, self.metric in all_metrics() and all_metrics()[self.metric].lower_is_better
        )
        weighted = val is not None and any(outcome.is_weighted(val) for outcome in monitored.measured)
        self.name = ".".join(filter(None, [self.scope, WEIGHTED + self.metric])) if weighted else name
        self.slack = _slack(schema, val) if val and name == "score" and weighs_tasks else 0.0

    def value(self, scores: Scores) -> float | None:
        """Returns the value over the tasks in `scores`, or over all of them if it names a task that is not there."""
        if self.scope in scores.tasks:
            chosen = {self.scope: scores.tasks[self.scope]}
        else:
            chosen = scores.pooled if self.scope == "pooled" and scores.pooled else scores.tasks
        if self.metric == "score":
            return self._mean(scores, {task: selection_value(own) for task, own in chosen.items()})
        return self._mean(scores, {task: with_weights(own).get(self.metric) for task, own in chosen.items()})

    def _mean(self, scores: Scores, values: Mapping[str, float | None]) -> float | None:
        return scores.steady_mean(values) if self.weighs_tasks else mean(values.values())

    def rank(self, scores: Scores, tasks: Sequence[Task]) -> Rank:
        """Orders checkpoints for `tasks`. Their loss decides where the value is tied or undefined."""
        own = scores.of([task.name for task in tasks])
        value = self.value(own if len(tasks) > 1 else replace(own, pooled={}))
        losses = {task.name: loss for task in tasks if (loss := own.loss(task)) is not None}
        loss = self._mean(own, losses)
        sign = -1 if self.lower_is_better else 1
        return (-math.inf if value is None else sign * value, -math.inf if loss is None else -loss)


def _slack(schema: Schema, val: Split) -> float:
    """Returns 0 or, where a few rows judge several tasks with classes, about a standard error of the loss.

    There an AUC rests on a handful of events, and picks an epoch at random. The loss is steadier, but is least before
    the rows are ranked best. So the last epoch is kept whose loss is within that share of the least.
    """
    has_classes = len(schema.targets) >= SEVERAL_TASKS and all(target.has_probabilities for target in schema.targets)
    return STANDARD_ERROR / math.sqrt(len(val)) if has_classes and not schema.groups and len(val) < FEW_ROWS else 0.0


def validation_rows(schema: Schema, val: Split) -> list[float]:
    """Counts how many labelled rows each task has or, with weights, how many they are worth."""
    counts = []
    for outcome in target_outcomes(schema):
        weights = outcome.weights(val)
        counts += [effective_rows(weights[rows]) for _, rows in rows_by_task(schema, val, outcome)]
    return counts


def task_sets_to_stop(tasks: Sequence[int], val_rows: Sequence[float]) -> list[list[int]]:
    """Lets each independent task stop at its own best point. Those with few validation rows stop together: alone they
    would stop by chance, and their validation scores would flatter them.
    """
    few = [task for task in tasks if val_rows[task] < ROWS_TO_STOP_ALONE]
    alone = [[task] for task in tasks if val_rows[task] >= ROWS_TO_STOP_ALONE]
    return [*alone, few] if few else alone
