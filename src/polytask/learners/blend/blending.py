"""Makes one model of a blend's trained members, and says in metrics.json what each of them adds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polytask.learners.blend.weights import blend_weights, blended, cross_blended
from polytask.learners.folds import FinishedFolds, averaged_folds, training_metrics
from polytask.learners.job import Job, Trained
from polytask.learners.registry import shares
from polytask.metrics.scores import mean, score
from polytask.metrics.values import main_value, with_weights
from polytask.rows.dataset import Predicted
from polytask.schema import Schema


def blend_of(job: Job, members: Mapping[str, FinishedFolds], left_out: Mapping[str, str]) -> Trained:
    """Weighs the members on out-of-fold rows, or on a single holdout, which then counts as the validation rows."""
    schema, finished = job.data.schema, list(members.values())
    takes = np.array([[target.name in folds.plan.targets for target in schema.targets] for folds in finished])
    scored = [folds.out_of_fold(job.data) for folds in finished]
    weights = blend_weights(schema, _stacked(scored), scored[0].split, takes)
    summary = _summary(schema, members, scored, takes, weights)

    kept = np.flatnonzero(weights.any(1)).tolist()
    model, data = averaged_folds(job, [finished[at] for at in kept], weights[kept])
    cv = _held_out_blend(data.schema, [folds.out_of_fold(data) for folds in finished], takes)
    if cv.folds is None:
        held_out = {"val": cv}
    else:
        val = [folds.validated(data) for folds in finished]
        held_out = {"val": replace(val[0], predictions=blended(data.schema, _stacked(val), weights)), "cv": cv}
    metrics = {
        "train": training_metrics(finished, model),
        "blend": summary | {"left_out": dict(left_out)},
    }
    return Trained(model, data, held_out, metrics)


def _stacked(members: Sequence[Predicted]) -> np.ndarray:
    """Returns the predictions [M, N, O]. All members have the same rows."""
    return np.stack([member.predictions for member in members])


def _held_out_blend(schema: Schema, members: Sequence[Predicted], takes: np.ndarray) -> Predicted:
    rows, predictions = members[0], _stacked(members)
    if rows.folds is None or len(np.unique(rows.folds)) < 2:
        weights = blend_weights(schema, predictions, rows.split, takes)
        return Predicted(rows.split, blended(schema, predictions, weights))
    return replace(rows, predictions=cross_blended(schema, predictions, rows.split, rows.folds, takes))


def _summary(
    schema: Schema,
    members: Mapping[str, FinishedFolds],
    scored: Sequence[Predicted],
    takes: np.ndarray,
    weights: np.ndarray,
) -> dict[str, Any]:
    """Makes the entry `blend` of metrics.json. `without_sharing` blends the members that fit each task on its own."""
    names = [target.name for target in schema.targets]
    described = {}
    for (model, folds), rows, taken, own_weights in zip(members.items(), scored, takes, weights, strict=True):
        own_labels = rows.split.with_only_labels(np.tile(taken, (len(rows.split), 1)))
        described[model] = {
            **_scores(schema, replace(rows, split=own_labels)),
            "weights": dict(zip(names, own_weights.tolist(), strict=True)),
            "tasks_left_out": [name for name in names if name not in folds.plan.targets],
            "shares": shares(model),
            "seconds": round(sum(training["seconds"] for training in folds.trainings.values()), 1),
        }
    apart = [at for at, model in enumerate(members) if not shares(model)]
    without_sharing = None
    if takes[apart].any(0).all():
        without_sharing = _scores(schema, _held_out_blend(schema, [scored[at] for at in apart], takes[apart]))
    whole = _scores(schema, _held_out_blend(schema, scored, takes))
    return {**whole, "without_sharing": without_sharing, "members": described}


def _scores(schema: Schema, rows: Predicted) -> dict[str, Any]:
    """Scores each target."""
    scores = score(schema, rows.predictions, rows.split, only={target.main_metric for target in schema.targets})
    return {
        "score": with_weights(scores.overall)["score"],
        "scores": {target.name: mean(map(main_value, scores.of_target(schema, target))) for target in schema.targets},
    }
