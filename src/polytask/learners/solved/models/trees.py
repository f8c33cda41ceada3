"""Gradient-boosted trees through LightGBM, with a model per task."""

import math
import re
import time
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from polytask.core.batch import Batch
from polytask.core.settings import Count, Positive, Share
from polytask.core.weighted_metrics import effective_rows
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import Problem, Solved
from polytask.metrics.monitor import task_sets_to_stop
from polytask.metrics.scores import rows_by_task, target_outcomes
from polytask.nn.exposure import as_rates
from polytask.predictor.modules.trees import (
    Boosted,
    BoosterPlace,
    booster_places,
    library,
    lightgbm_threads,
    tree_columns,
)
from polytask.rows.schedules import marked
from polytask.schema import Schema
from polytask.tasks.base import Task

UNVALIDATED_ROUNDS = 100
THREADS_FROM = 5000  # rows
HIGHEST_FLOOR = 1e-4  # under a probability or a scaled rate
FLOOR_EVENTS = 0.1  # among all rows
LEAST_CURVATURE = 1e-3  # of a leaf's loss, for labels as large as 1. It is LightGBM's default


def rows_of_task(schema: Schema, rows: Batch, task: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a task's columns, labels and weights. Counts with an exposure are rates."""
    own = (rows.observed & rows.cells_of(marked([task], len(schema.tasks))) & (rows.weights > 0)).any(1)
    rows = as_rates(schema, rows.take(own.nonzero().flatten()))
    target = task // schema.group_count
    labels, weights = (cells[:, target].numpy().copy() for cells in (rows.labels, rows.weights))
    return tree_columns(schema, rows.inputs).numpy(), labels, weights


def column_share(share: float | None, columns: int) -> float:
    """Returns the share of the columns that a tree may use. By default it falls with their number."""
    return share or float(np.clip(2.5 / math.sqrt(columns), 0.1, 0.7))


def floors_for(schema: Schema, rows: Batch) -> list[float]:
    """Finds for each target a mean that its rows cannot tell from 0: what a tenth of its least event adds."""
    rows, floors = as_rates(schema, rows), []
    for at, target in enumerate(schema.targets):
        counted = rows.observed[:, at] & (rows.weights[:, at] > 0)
        labels, weights = (cells[counted, at].double().numpy() for cells in (rows.labels, rows.weights))
        means = target.label_matrix(labels)
        events = np.hstack([means, target.label_range[1] - means]) * weights[:, None]  # a share may be nearly 1, too
        least_event = events[events > 0].min(initial=1.0)
        floors.append(min(float(FLOOR_EVENTS * least_event / (weights.sum() or 1)), HIGHEST_FLOOR))
    return floors


@LEARNERS.register("lightgbm")
@dataclass(kw_only=True)
class LightGBM(Learner):
    """Gradient-boosted trees (Ke et al. 2017). Tasks are kept at their best validation loss, weighted as in training."""

    needs = "lightgbm_objective"

    rounds: Count = 2000
    patience: Count = 50
    lr: Positive = 0.05
    leaves: Annotated[int, Field(ge=2, le=10_000)] = 31
    min_leaf: Count = 20
    feature_fraction: Share | None = 0.7
    row_fraction: Share = 1.0
    l2: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    bins: Annotated[int, Field(ge=2, le=255)] = 255
    seconds: Positive | None = None

    def solve(self, problem: Problem) -> Solved:
        schema = problem.schema
        places, floors = booster_places(schema), floors_for(schema, problem.rows)
        numbers, texts, rounds = range(len(places)), [""] * len(places), [0] * len(places)
        end, left = time.perf_counter() + (self.seconds or math.inf), len(places)
        for together in [[at] for at in numbers] if problem.rounds else task_sets_to_stop(numbers, _val_rows(problem)):
            own_end = time.perf_counter() + (end - time.perf_counter()) * len(together) / left
            left -= len(together)
            boosters = {at: booster for at in together if (booster := _booster(self, problem, places[at], floors))}
            judges = [(booster, _validation_weight(booster)) for booster in boosters.values() if booster.valid_sets]
            limit = self.rounds if judges else min(self.rounds, UNVALIDATED_ROUNDS)
            if problem.rounds:
                limit = problem.rounds[together[0] % len(problem.rounds)] or limit  # 0: it had no labels then
            best = (math.inf, 0)
            for done in range(1, limit + 1):
                for booster in boosters.values():
                    booster.update()
                loss = sum(booster.eval_valid()[0][2] * weight for booster, weight in judges)
                best = min(best, (loss, done)) if judges else (loss, done)
                problem.tick()
                if done - best[1] >= self.patience or time.perf_counter() > own_end:
                    break
            for at, booster in boosters.items():
                texts[at], rounds[at] = booster.model_to_string(best[1]), best[1]
        leaves = sum(map(int, re.findall(r"^num_leaves=(\d+)", "".join(texts), re.MULTILINE)))
        module = Boosted(schema, sizes=[len(text.encode()) for text in texts], leaves=leaves)
        module.texts[:] = torch.tensor(np.frombuffer("".join(texts).encode(), np.uint8))
        history = [
            {"task": schema.tasks[place.task].name, "rounds": count}
            for place, count in zip(places, rounds, strict=True)
        ]
        return Solved(module, schema, history, rounds)


def _val_rows(problem: Problem) -> list[float]:
    """Counts the validation rows of each of LightGBM's models or, with weights, how many they are worth."""
    schema, val = problem.schema, problem.val
    if not val:
        return [0] * len(booster_places(schema))
    counts = []
    for outcome in target_outcomes(schema):
        labels, weights = val.rows.labels[:, outcome.index].numpy(), outcome.weights(val)
        for _, rows in rows_by_task(schema, val, outcome):
            parts = outcome.target.lightgbm_labels(labels[rows])
            counts += [effective_rows(weights[rows][~np.isnan(part)]) for part in parts]
    return counts


def rows_for(
    schema: Schema, rows: Batch, place: BoosterPlace, floors: list[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, labels, weights = rows_of_task(schema, rows, place.task)
    y = schema.tasks[place.task].lightgbm_labels(labels)[place.part]
    if not labels.any():  # what a kind puts in place of zeros must not count as events
        y = np.minimum(y, floors[place.task // schema.group_count])
    kept = ~np.isnan(y)
    return (x, y, weights) if kept.all() else (x[kept], y[kept], weights[kept])


def _booster(model: LightGBM, problem: Problem, place: BoosterPlace, floors: list[float]) -> Any:
    lightgbm, schema = library("lightgbm"), problem.schema
    x, y, weights = rows_for(schema, problem.rows, place, floors)
    if not len(y):
        return None
    largest = _largest_event(schema.tasks[place.task], y, weights)
    settings = {
        **place.objective,
        **{"learning_rate": model.lr, "num_leaves": model.leaves, "max_bin": model.bins},
        "feature_fraction": column_share(model.feature_fraction, x.shape[1]),
        "min_data_in_leaf": min(max(len(y) // 10, 2), model.min_leaf),
        **({"bagging_fraction": model.row_fraction, "bagging_freq": 1} if len(y) * model.row_fraction >= 10 else {}),
        "lambda_l2": model.l2 * largest,
        **{"seed": problem.seed % 2**31, "deterministic": True, "force_col_wise": True, "verbosity": -1},
        "min_sum_hessian_in_leaf": LEAST_CURVATURE * largest,
        "num_threads": lightgbm_threads() if len(y) > THREADS_FROM else 1,
    }
    categories = list(range(schema.numeric, schema.numeric + len(schema.categorical)))
    train = lightgbm.Dataset(x, y, weight=weights, categorical_feature=categories, params=settings)
    booster = lightgbm.Booster(settings, train)
    if problem.val and not problem.rounds:
        x, y, weights = rows_for(schema, problem.val.rows, place, floors)
        if len(y):
            booster.add_valid(train.create_valid(x, y, weight=weights, params=settings), "val")
    return booster


def _largest_event(task: Task, y: np.ndarray, weights: np.ndarray) -> float:
    """Returns 1, or far less if all labels are near 0 or near the top of their range, where the loss is flat."""
    above_zero, below_top = np.abs(y * weights).max(), ((task.label_range[1] - y) * weights).max()
    return float(min(above_zero, below_top, 1)) or 1.0


def _validation_weight(booster: Any) -> float:
    """Sums the weights of its validation rows. LightGBM keeps no weights where all are 1."""
    val = booster.valid_sets[0]
    return float(val.num_data() if (weights := val.get_weight()) is None else weights.sum())
