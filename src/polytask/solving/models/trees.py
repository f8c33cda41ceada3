"""Gradient-boosted trees through LightGBM, with a model per task."""

import math
import re
import time
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from polytask.core.batch import Batch
from polytask.core.settings import Count, Positive, Record, Share
from polytask.data.schedules import marked
from polytask.metrics.monitor import stopping_groups, validation_rows
from polytask.predictor.modules.trees import Boosted, library, lightgbm_threads, tree_columns
from polytask.schema import Schema
from polytask.solving.base import SOLVED, Problem, Solved, solve
from polytask.tasks.base import require_of_kinds

UNVALIDATED_ROUNDS = 100
THREADS_FROM = 5000  # rows


def rows_of_task(schema: Schema, rows: Batch, task: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A task's columns, labels and weights."""
    own = (rows.observed & rows.cells_of(marked([task], len(schema.tasks))) & (rows.weights > 0)).any(1)
    rows = rows.take(own.nonzero().flatten())
    target = task // schema.group_count
    labels, weights = (each[:, target].numpy().copy() for each in (rows.labels, rows.weights))
    return tree_columns(schema, rows.inputs).numpy(), labels, weights


@SOLVED.register("lightgbm")
@dataclass(kw_only=True)
class LightGBM:
    """Gradient-boosted trees (Ke et al. 2017). Tasks are kept at their best validation loss, weighted as in training."""

    options: ClassVar = Record
    shares: ClassVar = False
    rounds: Count = 2000
    patience: Count = 50
    lr: Positive = 0.05
    leaves: Annotated[int, Field(ge=2, le=10_000)] = 31
    feature_fraction: Share = 0.7
    seconds: Positive | None = None


@solve.register
def solve_lightgbm(model: LightGBM, problem: Problem) -> Solved:
    schema, tasks = problem.schema, range(len(problem.schema.tasks))
    require_of_kinds(schema.targets, "lightgbm_objective", "model=lightgbm", "Use a neural model.")
    val_rows = validation_rows(schema, problem.val) if problem.val else [0] * len(tasks)
    texts, rounds = [""] * len(tasks), [1] * len(tasks)
    end, tasks_left = time.perf_counter() + (model.seconds or math.inf), len(tasks)
    for together in [[task] for task in tasks] if problem.rounds else stopping_groups(tasks, val_rows):
        own_end = time.perf_counter() + (end - time.perf_counter()) * len(together) / tasks_left
        tasks_left -= len(together)
        boosters = {task: booster for task in together if (booster := _booster(model, problem, task))}
        judges = [(booster, _validation_weight(booster)) for booster in boosters.values() if booster.valid_sets]
        limit = (
            problem.rounds[together[0] % len(problem.rounds)]
            if problem.rounds
            else min(model.rounds, model.rounds if judges else UNVALIDATED_ROUNDS)
        )
        best = (math.inf, 0)
        for done in range(1, limit + 1):
            for booster in boosters.values():
                booster.update()
            loss = sum(booster.eval_valid()[0][2] * weight for booster, weight in judges)
            best = min(best, (loss, done)) if judges else (loss, done)
            problem.tick()
            if done - best[1] >= model.patience or time.perf_counter() > own_end:
                break
        for task, booster in boosters.items():
            texts[task], rounds[task] = booster.model_to_string(best[1]), best[1]
    leaves = sum(map(int, re.findall(r"^num_leaves=(\d+)", "".join(texts), re.MULTILINE)))
    module = Boosted(schema, sizes=[len(text.encode()) for text in texts], leaves=leaves)
    module.texts[:] = torch.tensor(np.frombuffer("".join(texts).encode(), np.uint8))
    history = [{"task": task.name, "rounds": n} for task, n in zip(schema.tasks, rounds, strict=True)]
    return Solved(module, schema, history, rounds)


def _booster(model: LightGBM, problem: Problem, task: int) -> Any:
    lightgbm, schema, target = library("lightgbm"), problem.schema, problem.schema.tasks[task]
    x, y, weights = rows_of_task(schema, problem.rows, task)
    if not len(y):
        return None
    settings = {
        **target.lightgbm_objective(),
        **{"learning_rate": model.lr, "num_leaves": model.leaves},
        **{"feature_fraction": model.feature_fraction, "min_data_in_leaf": min(max(len(y) // 10, 2), 20)},
        **{"seed": problem.seed % 2**31, "deterministic": True, "force_col_wise": True, "verbosity": -1},
        "num_threads": lightgbm_threads() if len(y) > THREADS_FROM else 1,
    }
    categories = list(range(schema.numeric, schema.numeric + len(schema.categorical)))
    train = lightgbm.Dataset(x, y, weight=weights, categorical_feature=categories, params=settings)
    booster = lightgbm.Booster(settings, train)
    if problem.val and not problem.rounds:
        x, y, weights = rows_of_task(schema, problem.val.rows, task)
        if len(y):
            booster.add_valid(train.create_valid(x, y, weight=weights, params=settings), "val")
    return booster


def _validation_weight(booster: Any) -> float:
    """The sum over its validation rows. LightGBM keeps no weights where all are 1."""
    val = booster.valid_sets[0]
    return float(val.num_data() if (weights := val.get_weight()) is None else weights.sum())
