"""Forests, grown by scikit-learn: one for each task, or one that all tasks share."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from polytask.core.batch import Batch
from polytask.core.settings import Count, Positive, Share
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import USE_OTHER_MODELS, Problem, Solved
from polytask.learners.solved.models.trees import THREADS_FROM, floors_for, rows_of_task
from polytask.nn.exposure import as_rates
from polytask.predictor.modules.forests import Forest, Nodes, SharedForest, shared_columns
from polytask.predictor.modules.trees import library
from polytask.schema import Schema

MOST_NUMBERS = 4_000_000  # in the nodes of a shared forest, which bounds its file
ROWS_AT_ONCE = 50_000  # in all trees between two looks at the clock, unless that leaves a thread idle
PRIOR_ROWS = 1.0  # how many rows a parent's value counts for in its child's


@LEARNERS.register("random_forest")
@dataclass(kw_only=True)
class RandomForest(Learner):
    """Breiman 2001, through scikit-learn. A category enters as its rank by frequency."""

    needs = "outputs_for_mean"
    refusal = USE_OTHER_MODELS

    trees: Count = 100
    min_leaf: Count = 5
    feature_fraction: Share = 0.33

    def solve(self, problem: Problem) -> Solved:
        schema, trees, values = problem.schema, [], []
        for task, target in enumerate(schema.tasks):
            forest, unit = _grown(self, problem, task)
            for tree in (estimator.tree_ for estimator in forest.estimators_):
                means = unit * tree.value.reshape(tree.node_count, -1)
                if target.classes:  # a task may lack some
                    means = (means @ np.eye(len(target.classes))[forest.classes_.astype(int)])[:, -target.width :]
                trees.append(tree)
                values.append(means)
            problem.tick()
        module = Forest(schema, trees=self.trees, floors=floors_for(schema, problem.rows), **_size(trees))
        _fill(module, trees, values)
        return Solved(module, schema, [{"task": task.name, "trees": self.trees} for task in schema.tasks])


def _grown(model: RandomForest, problem: Problem, task: int) -> tuple[Any, float]:
    """Returns the forest and the unit of its values. scikit-learn splits no node whose variance is under 2e-16."""
    forests = library("sklearn.ensemble")
    target = problem.schema.tasks[task]
    classes = target.classes
    x, y, weights = rows_of_task(problem.schema, problem.rows, task)
    if not len(y):  # one leaf, at even chances or the mean
        y = np.arange(max(len(classes), 1))
        x, weights = np.zeros((len(y), x.shape[1])), np.ones(len(y))
    if not classes and target.width > 1:
        y = target.label_matrix(y)
    unit = 1.0
    if not classes:
        unit = 2.0 ** math.frexp(np.abs(y).max())[1]  # a power of 2, so that dividing rounds nothing
        y = y / unit
    forest = forests.RandomForestClassifier if classes else forests.RandomForestRegressor
    return forest(model.trees, **_common_settings(model, problem, len(y))).fit(x, y, weights), unit


@LEARNERS.register("extra_trees")
@dataclass(kw_only=True)
class ExtraTrees(Learner):
    """Extremely randomised trees (Geurts, Ernst and Wehenkel 2006) whose splits serve all tasks at once.

    Splits are chosen on the standardised labels, a missing one counting as the mean. A node's value is the weighted mean
    of the labels that its rows do have, drawn towards its parent's value as if that were one more row.
    """

    needs = "outputs_for_mean"
    refusal = USE_OTHER_MODELS
    baseline = "random_forest"

    trees: Count = 200
    min_leaf: Count = 2
    feature_fraction: Share = 0.5
    seconds: Positive | None = None

    def solve(self, problem: Problem) -> Solved:
        schema, start = problem.schema, time.perf_counter()
        is_counted = (problem.rows.observed & (problem.rows.weights > 0)).any(1)
        rows = as_rates(schema, problem.rows.take(is_counted.nonzero().flatten()))
        x, (y, weights) = shared_columns(schema, rows.inputs).numpy(), _labels_and_weights(schema, rows)
        most_leaves = max(MOST_NUMBERS // (2 * self.trees * (y.shape[1] + 6)), 2)
        forest = library("sklearn.ensemble").ExtraTreesRegressor(
            max_leaf_nodes=most_leaves if most_leaves < len(y) / self.min_leaf else None,
            warm_start=True,
            **_common_settings(self, problem, len(y)),
        )
        standard, row_weights = _standardised(y, weights), weights.sum(1) / (weights > 0).sum(1)
        values: list[np.ndarray] = []
        at_once = max(min(ROWS_AT_ONCE // len(y), 10), torch.get_num_threads())
        wanted = problem.rounds[0] if problem.rounds else self.trees
        while len(values) < wanted:
            forest.set_params(n_estimators=min(len(values) + at_once, wanted))
            forest.fit(x, standard if y.shape[1] > 1 else standard[:, 0], row_weights)
            values += [_node_values(estimator.tree_, x, y, weights) for estimator in forest.estimators_[len(values) :]]
            problem.tick()
            if self.seconds and time.perf_counter() - start > self.seconds:
                break
        trees = [estimator.tree_ for estimator in forest.estimators_]
        module = SharedForest(schema, trees=len(trees), floors=floors_for(schema, problem.rows), **_size(trees))
        _fill(module, trees, values)
        return Solved(module, schema, [{"trees": len(trees)}], [len(trees)])


def _labels_and_weights(schema: Schema, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Returns both as [N, O]. A missing label has the weight 0, and an output's other weights have the mean 1."""
    labels = rows.labels.double().numpy()
    y = np.hstack([target.label_matrix(labels[:, at]) for at, target in enumerate(schema.targets)]).astype(float)
    weights = (rows.weights * rows.observed).double().numpy().repeat([target.width for target in schema.targets], 1)
    return y, weights * (weights > 0).sum(0) / weights.sum(0).clip(1e-300)


def _standardised(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = weights / weights.sum(0).clip(1e-300)
    centred = np.where(weights > 0, y - (shares * y).sum(0), 0)
    rounding = 1e-12 * np.abs(y).max(0, initial=1e-100)  # all the spread that a constant label has
    return np.asarray(centred / np.maximum(np.sqrt((shares * centred**2).sum(0)), rounding))


def _node_values(tree: Any, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Works out the values [nodes, O], a level at a time from the root down."""
    passes = tree.decision_path(x).T
    sums, rows = passes @ (weights * y), passes @ weights
    values = sums / rows.clip(1e-300)
    parents = np.array([0])
    while len(parents := parents[tree.children_left[parents] >= 0]):
        children = np.concatenate([tree.children_left[parents], tree.children_right[parents]])
        values[children] = (sums[children] + PRIOR_ROWS * values[np.tile(parents, 2)]) / (rows[children] + PRIOR_ROWS)
        parents = children
    return np.asarray(values, np.float32)


def _common_settings(model: RandomForest | ExtraTrees, problem: Problem, rows: int) -> dict[str, Any]:
    return {
        "min_samples_leaf": model.min_leaf,
        "max_features": model.feature_fraction,
        "random_state": problem.seed % 2**31,
        "n_jobs": torch.get_num_threads() if rows > THREADS_FROM else 1,
    }


def _size(trees: Sequence[Any]) -> dict[str, int]:
    return {"nodes": int(sum(tree.node_count for tree in trees)), "depth": int(max(tree.max_depth for tree in trees))}


def _fill(module: Nodes, trees: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    starts = np.cumsum([0] + [tree.node_count for tree in trees])[:-1]
    module.roots[:] = torch.tensor(starts).view(module.roots.shape)
    for start, tree, own in zip(starts, trees, values, strict=True):
        nodes, low, high = slice(start, start + tree.node_count), tree.children_left, tree.children_right
        missing = np.where(tree.missing_go_to_left, low, high)
        module.features[nodes] = torch.tensor(tree.feature.clip(-1))
        module.thresholds[nodes] = torch.tensor(tree.threshold)
        module.branches[nodes] = torch.tensor(start + np.column_stack([low, high, missing]))
        module.values[nodes, : own.shape[1]] = torch.tensor(own)
