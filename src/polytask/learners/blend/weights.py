"""Gives each member of a blend a share in each target. Shape letters: M members, N rows, S targets.

A target's own weights minimise its kind's loss on held-out rows. They are then drawn halfway towards the weights with
the least squared error over all targets, since a few hundred rows cannot tell the members apart.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import LinearConstraint, minimize, nnls
from sklearn.model_selection import PredefinedSplit

from polytask.core.bounds import expected
from polytask.metrics.evidence import evidence_in, says_of
from polytask.metrics.scores import Outcome, target_outcomes
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tasks.base import Task

OWN_SHARE = 0.5
LEAST_WEIGHT = 0.03  # a member that stays below it for every target is not worth its time in predicting
TRIED_ROWS = 20
EVENNESS = 1e-6  # breaks ties between members that are alike


def blend_weights(schema: Schema, predictions: np.ndarray, rows: Split, takes: np.ndarray) -> np.ndarray:
    """Returns [M, S] from the members' predictions [M, N, O]. Each column sums to 1 over the members that take it.

    `takes` [M, S] says which targets each member has learned. Members are compared on the targets that they all have.
    """
    weights = np.zeros(takes.shape)
    for members in np.unique(takes, axis=1).T:
        common = np.flatnonzero(takes[members].all(0))
        found = _weights_among(schema, [target_outcomes(schema)[at] for at in common], predictions[members], rows)
        has_no_others = ~takes[~members][:, common].any(0)
        weights[np.ix_(members, common[has_no_others])] = found[:, has_no_others]
    return weights


def _weights_among(schema: Schema, outcomes: list[Outcome], predictions: np.ndarray, rows: Split) -> np.ndarray:
    products = np.stack([_error_products(schema, outcome, predictions, rows) for outcome in outcomes])
    says = says_of([_evidence(schema, outcome, rows) for outcome in outcomes])
    least_errors = products.diagonal(axis1=1, axis2=2).min(1)  # far above 1 where a few labels happen to be alike
    together = _best_shares(np.average(products / np.maximum(least_errors, 1)[:, None, None], 0, says))
    own = np.column_stack([_best_shares(errors) if errors.any() else together for errors in products])
    for at, outcome in enumerate(outcomes):
        is_solved = outcome.target.predicts_mean and (outcome.target.loss_metric == "mse" or not products[at].any())
        if not is_solved and len(predictions) > 1:
            own[:, at] = _shares_by_loss(schema, outcome, predictions, rows, (own[:, at] + together) / 2)
    weights = OWN_SHARE * own + (1 - OWN_SHARE) * together[:, None]
    weights[weights.max(1) < min(LEAST_WEIGHT, 1 / len(weights))] = 0
    return np.asarray(weights / weights.sum(0))


def blended(schema: Schema, predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the blend's predictions [N, O]."""
    parts = zip(schema.targets, np.split(predictions, schema.offsets[1:-1], 2), weights.T, strict=True)
    return np.hstack([_mixer(target, part[own > 0])(own[own > 0]) for target, part, own in parts])


def _mixer(target: Task, members: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns what maps shares [M] to the predictions [N, W] that `Task.combine` makes of the members' [M, N, W].

    Most kinds take the weighted mean, which is far quicker without it. That also stands in where outputs are unknown.
    """

    def mean(shares: np.ndarray) -> np.ndarray:
        return np.tensordot(shares, members, 1)

    def combined(shares: np.ndarray, rows: int | None = None) -> np.ndarray:
        outputs = torch.stack([target.outputs_for(member.T) for member in torch.from_numpy(members[:, :rows])])
        return target.activate(target.combine(outputs, torch.from_numpy(shares)[:, None, None], "mean")).T.numpy()

    if not (target.defines("outputs_for") or target.defines("outputs_for_mean")):
        return mean
    tried = combined(np.full(len(members), 1 / len(members)), TRIED_ROWS)
    return mean if np.allclose(tried, members[:, :TRIED_ROWS].mean(0), atol=1e-7 * target.scale) else combined


def least_error(schema: Schema, predictions: np.ndarray, rows: Split, takes: np.ndarray) -> float:
    """Sums the targets' squared errors, as shares of their variance, under each one's best weights on these rows."""
    outcomes = target_outcomes(schema)
    products = [_error_products(schema, outcome, predictions[takes[:, outcome.index]], rows) for outcome in outcomes]
    return float(sum((shares := _best_shares(own)) @ own @ shares for own in products))


def cross_blended(
    schema: Schema, predictions: np.ndarray, rows: Split, folds: np.ndarray, takes: np.ndarray
) -> np.ndarray:
    """Blends each fold with weights from the others, so that no row has a say in its own prediction."""
    found = np.empty(predictions.shape[1:])
    for others, own in PredefinedSplit(folds).split():
        weights = blend_weights(schema, predictions[:, others], rows.take(torch.from_numpy(others)), takes)
        found[own] = blended(schema, predictions[:, own], weights)
    return found


def _evidence(schema: Schema, outcome: Outcome, rows: Split) -> float:
    labels = outcome.labels(schema, rows.values)
    return evidence_in(labels[~np.isnan(labels)], outcome.weights(rows)[~np.isnan(labels)])


def _error_products(schema: Schema, outcome: Outcome, predictions: np.ndarray, rows: Split) -> np.ndarray:
    """Returns E [M, M], such that w'Ew is the blend's squared error as a share of the labels' variance, or else 0."""
    target, labels, weights = outcome.target, outcome.labels(schema, rows.values), outcome.weights(rows)
    counted = ~np.isnan(labels) & (weights > 0)
    if not target.predicts_mean or len(np.unique(labels[counted])) < 2:
        return np.zeros((len(predictions), len(predictions)))
    if target.has_bounds:
        labels = outcome.filled_labels(schema, rows, outcome.predicted(schema, predictions.mean(0)), expected)
    y, shares = target.label_matrix(labels[counted]), weights[counted, None] / weights[counted].sum()
    predicted = np.stack([outcome.predicted(schema, member[counted]).reshape(y.shape) for member in predictions])
    if target.name in schema.scales:  # each task counts in its own units
        means, scales = (cells[counted, outcome.index, None] for cells in schema.scales_of_rows(rows.rows.inputs.group))
        predicted, y = (predicted - means) / scales, (y - means) / scales
    errors = ((predicted - y) * np.sqrt(shares)).reshape(len(predictions), -1)
    return np.asarray(errors @ errors.T / (shares * (y - (shares * y).sum(0)) ** 2).sum())


def _shares_by_loss(
    schema: Schema, outcome: Outcome, predictions: np.ndarray, rows: Split, start: np.ndarray
) -> np.ndarray:
    """Finds the shares with the least `loss_metric`."""
    target, labels, weights = outcome.target, outcome.labels(schema, rows.values), outcome.weights(rows)
    counted = ~np.isnan(labels) & (weights > 0)
    mixed = _mixer(target, np.stack([outcome.outputs(schema, member)[counted] for member in predictions]))
    scored = outcome.scorer(schema, rows)(target.main(mixed(start)), counted)

    def loss(shares: np.ndarray) -> float:
        return (
            target.metrics[target.loss_metric].compute(
                replace(scored, predicted=target.main(mixed(shares / shares.sum())))
            )
            or 0.0
        )

    if not counted.any() or not (unit := loss(start)):
        return start
    sum_to_one = LinearConstraint(np.ones(len(start)), 1, 1)
    best = minimize(
        lambda shares: loss(shares) / unit, start, bounds=[(0, 1)] * len(start), constraints=sum_to_one, tol=1e-5
    )
    return np.asarray(best.x.clip(0) / best.x.clip(0).sum()) if best.fun <= 1 else start


def _best_shares(products: np.ndarray) -> np.ndarray:
    """Finds the w >= 0 with sum 1 that minimises w'Ew.

    It is proportional to the v >= 0 that minimises v'Ev + (sum v - 1)^2.
    """
    members = len(products)
    scaled = products / (products.diagonal().min() or 1) + EVENNESS * np.eye(members)
    sizes, directions = np.linalg.eigh(scaled)
    root = np.sqrt(sizes.clip(0))[:, None] * directions.T
    found = nnls(np.vstack([root, np.ones(members)]), np.append(np.zeros(members), 1))[0]
    return np.asarray(found / found.sum())
