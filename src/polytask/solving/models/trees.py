"""Tree baselines through their libraries, with a model per task."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from polytask.core.batch import Batch
from polytask.core.settings import Count, Positive, Record, Share
from polytask.data.schedules import marked
from polytask.metrics.monitor import stopping_groups, validation_rows
from polytask.predictor.modules.trees import Boosted, Forest, library, lightgbm_threads, tree_columns
from polytask.schema import Schema
from polytask.solving.base import SOLVED, Problem, Solved, solve
from polytask.tasks.base import require_of_kinds

UNVALIDATED_ROUNDS = 100


def _rows_of(schema: Schema, rows: Batch, task: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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


@solve.register
def solve_lightgbm(model: LightGBM, problem: Problem) -> Solved:
    schema, tasks = problem.schema, range(len(problem.schema.tasks))
    require_of_kinds(schema.targets, "lightgbm_objective", "model=lightgbm", "Use a neural model.")
    val_rows = validation_rows(schema, problem.val) if problem.val else [0] * len(tasks)
    texts, rounds = [""] * len(tasks), [1] * len(tasks)
    for together in [[task] for task in tasks] if problem.rounds else stopping_groups(tasks, val_rows):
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
            if done - best[1] >= model.patience:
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
    x, y, weights = _rows_of(schema, problem.rows, task)
    if not len(y):
        return None
    settings = {
        **target.lightgbm_objective(),
        **{"learning_rate": model.lr, "num_leaves": model.leaves},
        **{"feature_fraction": model.feature_fraction, "min_data_in_leaf": min(max(len(y) // 10, 2), 20)},
        **{"seed": problem.seed % 2**31, "deterministic": True, "force_col_wise": True, "verbosity": -1},
        "num_threads": lightgbm_threads() if len(y) > 5000 else 1,
    }
    categories = list(range(schema.numeric, schema.numeric + len(schema.categorical)))
    train = lightgbm.Dataset(x, y, weight=weights, categorical_feature=categories, params=settings)
    booster = lightgbm.Booster(settings, train)
    if problem.val and not problem.rounds:
        x, y, weights = _rows_of(schema, problem.val.rows, task)
        if len(y):
            booster.add_valid(train.create_valid(x, y, weight=weights, params=settings), "val")
    return booster


def _validation_weight(booster: Any) -> float:
    """The sum over its validation rows. LightGBM keeps no weights where all are 1."""
    val = booster.valid_sets[0]
    return float(val.num_data() if (weights := val.get_weight()) is None else weights.sum())


@SOLVED.register("random_forest")
@dataclass(kw_only=True)
class RandomForest:
    """Breiman 2001, through scikit-learn. A category enters as its rank by frequency."""

    options: ClassVar = Record
    shares: ClassVar = False
    trees: Count = 100
    min_leaf: Count = 5
    feature_fraction: Share = 0.33


@solve.register
def solve_forest(model: RandomForest, problem: Problem) -> Solved:
    schema, grown = problem.schema, []
    require_of_kinds(schema.targets, "outputs_for_mean", "model=random_forest", "Use a neural model.")
    for task in range(len(schema.tasks)):
        grown.append(_grown(model, problem, task))
        problem.tick()
    trees = [(task, each.tree_) for task, forest in enumerate(grown) for each in forest.estimators_]
    starts = np.cumsum([0] + [tree.node_count for _, tree in trees])
    module = Forest(schema, trees=model.trees, nodes=int(starts[-1]), depth=max(tree.max_depth for _, tree in trees))
    module.roots[:] = torch.tensor(starts[:-1]).view(module.roots.shape)
    for start, (task, tree) in zip(starts, trees, strict=False):
        nodes = slice(start, start + tree.node_count)
        low = tree.children_left
        high = tree.children_right
        module.features[nodes] = torch.tensor(tree.feature.clip(-1))
        module.thresholds[nodes] = torch.tensor(tree.threshold)
        module.branches[nodes] = torch.tensor(
            start + np.column_stack([low, high, np.where(tree.missing_go_to_left, low, high)])
        )
        values, target = tree.value[:, 0], schema.tasks[task]
        if target.classes:  # a task may lack some
            values = (values @ np.eye(len(target.classes))[grown[task].classes_.astype(int)])[:, -target.width :]
        module.values[nodes, : target.width] = torch.tensor(values)
    history = [{"task": task.name, "trees": model.trees} for task in schema.tasks]
    return Solved(module, schema, history)


def _grown(model: RandomForest, problem: Problem, task: int) -> Any:
    forests = library("sklearn.ensemble")
    classes = problem.schema.tasks[task].classes
    x, y, weights = _rows_of(problem.schema, problem.rows, task)
    if not len(y):  # one leaf, at even chances or the mean
        y = np.arange(max(len(classes), 1))
        x, weights = np.zeros((len(y), x.shape[1])), np.ones(len(y))
    return (forests.RandomForestClassifier if classes else forests.RandomForestRegressor)(
        model.trees,
        min_samples_leaf=model.min_leaf,
        max_features=model.feature_fraction,
        random_state=problem.seed % 2**31,
        n_jobs=torch.get_num_threads() if len(y) > 5000 else 1,
    ).fit(x, y, weights)
