"""Computes the score that `combine` defines, a product of powers of several tasks' predictions, and judges it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from polytask.core.errors import PolytaskError, suggest
from polytask.core.metric import Scored
from polytask.core.ranking_metrics import GAUC, ranking_metrics
from polytask.metrics.intervals import interval
from polytask.metrics.scores import outcomes
from polytask.metrics.spread import Jackknife
from polytask.metrics.units import Units, units_of
from polytask.metrics.values import scored_rows
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.tasks.base import Task

RANK_SCORE = "rank_score"
LEAST_FACTOR = 1e-12  # stands for a prediction of 0
MOST_POWER = 16
FACTORS = (0, 0.5, 1, 2, 4)  # by which each power is multiplied in turn, for the report
VARIED_POWERS = 8  # with more, only the first are


def check_powers(schema: Schema, powers: Mapping[str, float]) -> None:
    by_name = {outcome.name: outcome.target for outcome in outcomes(schema)}
    for name, power in powers.items():
        if name not in by_name:
            raise PolytaskError(f"Unknown task {name!r} in combine. {suggest(name, by_name)}")
        if not by_name[name].can_rank:
            raise PolytaskError(f"combine needs one number from each task, and {name!r} has classes. Remove it.")
        if not isinstance(power, Real) or not abs(power) <= MOST_POWER:
            raise PolytaskError(
                f"The power of {name!r} in combine is {power!r}. Give a number from -{MOST_POWER} to {MOST_POWER}."
            )
    if powers and not any(powers.values()):
        raise PolytaskError("Every power in combine is 0, so all rows would tie. Raise one.")


def rank_scores(schema: Schema, predictions: Any, powers: Mapping[str, float]) -> Any:
    """Computes the scores [N] from predictions [N, O], an array or a tensor."""
    check_powers(schema, powers)
    terms = [
        (outcome.target, outcome.target.relevance(outcome.predicted(schema, predictions)), powers[outcome.name])
        for outcome in outcomes(schema)
        if powers.get(outcome.name)
    ]
    target, relevance, power = terms[0]
    if len(terms) == 1 and power > 0 and target.ranks_negatives:  # no product, so the sign can stay
        return relevance.clip(0) ** power - (-relevance).clip(0) ** power
    return math.prod(_factor(target, relevance) ** power for target, relevance, power in terms)


def _factor(target: Task, relevance: Any) -> Any:
    """Returns the prediction if it is positive. Below 0 the factor stays positive and goes on falling, in order."""
    if not target.ranks_negatives:
        return relevance.clip(LEAST_FACTOR)
    least = LEAST_FACTOR * min(target.scale, 1)
    return relevance.clip(least) / (1 + (least - relevance).clip(0) / target.scale)


def judged_by_tasks(schema: Schema, held_out: Predicted, powers: Mapping[str, float]) -> dict[str, Any]:
    """Judges the score by each task's labels, under `tasks`. The metrics over users also get `intervals`."""
    scores = rank_scores(schema, held_out.predictions, powers)
    found: dict[str, Any] = {"tasks": {}, "intervals": {}}
    for name, positions, rows, units in _labelled(schema, held_out):
        rows = replace(rows, predicted=scores[positions])
        values = found["tasks"][name] = {"auc": _over_all_rows(rows)}
        ends = found["intervals"][name] = {}
        for metric_name, metric in ranking_metrics(rows.task.top_k).items() if rows.users is not None else ():
            values[metric_name] = value = metric.compute(rows)
            spread = None if value is None else Jackknife(rows, units).of_metric(metric)
            ends[metric_name] = interval(value, spread, metric.bounds) if value is not None and spread else None
    return found


def trade_offs(schema: Schema, held_out: Predicted, powers: Mapping[str, float]) -> dict[str, Any]:
    """Tries other values for each power, and returns them with every task's `metric` at each."""
    tasks = list(_labelled(schema, held_out))
    k = schema.targets[0].top_k if held_out.split.users is not None else 0
    metric_name = next(iter(ranking_metrics(k))) if k else "auc"
    compute = ranking_metrics(k)[metric_name].compute if k else _over_all_rows
    by_power = {}
    for varied in list(powers)[:VARIED_POWERS] if len(powers) > 1 else ():
        tried = sorted(min(max(factor * (powers[varied] or 1), -MOST_POWER), MOST_POWER) for factor in FACTORS)
        tried = [power for power in dict.fromkeys(tried) if any({**powers, varied: power}.values())]
        scores = [rank_scores(schema, held_out.predictions, {**powers, varied: power}) for power in tried]
        by_task = {
            name: [compute(replace(rows, predicted=tried_scores[at])) for tried_scores in scores]
            for name, at, rows, _ in tasks
        }
        by_power[varied] = {"powers": tried, "tasks": by_task}
    return {"metric": metric_name, "by_power": by_power}


def _over_all_rows(rows: Scored) -> float | None:
    """Computes the AUC as if all rows were one user's."""
    return ranking_metrics(1)[GAUC].compute(replace(rows, users=np.zeros(len(rows.labels), int)))


def _labelled(schema: Schema, held_out: Predicted) -> Iterator[tuple[str, np.ndarray, Scored, Units]]:
    """Yields the name, the labelled positions, the rows with their gains, and the units of each task that can rank."""
    split = held_out.split
    units = units_of(split, out_of_fold=held_out.folds is not None)
    for outcome in (outcome for outcome in outcomes(schema) if outcome.target.can_rank):
        labels = outcome.labels(schema, split.values)
        at = np.flatnonzero(~np.isnan(labels))
        number = Task(name=outcome.name, kind="regression", top_k=outcome.target.top_k or 1)
        users = None if split.users is None or not outcome.target.top_k else split.users[at]
        gains = outcome.target.gains(labels[at])
        yield outcome.name, at, scored_rows(number, gains, gains, 0.5, users, np.ones(len(at))), units.take(at)
