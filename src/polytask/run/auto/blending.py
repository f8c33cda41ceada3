"""One model of the members that `model=auto` has trained, and what metrics.json says of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polytask.config.models import shares
from polytask.metrics.scores import score
from polytask.metrics.values import main_value, with_weights
from polytask.rows.dataset import Predicted
from polytask.run.auto.weights import blend_weights, blended, cross_blended
from polytask.run.cross_validation import FinishedFolds, averaged_folds, training_metrics
from polytask.run.folds import FoldPlan
from polytask.run.job import Job
from polytask.run.trained import Trained
from polytask.schema import Schema
from polytask.tables.dataset import TableDataset


def blend(
    job: Job,
    data: TableDataset,
    prepare: Callable[..., TableDataset],
    plans: Mapping[str, FoldPlan],
    left_out: Mapping[str, str],
) -> Trained:
    """Out-of-fold rows choose the weights. A single holdout does so too, and then counts as the validation rows."""
    members = {name: FinishedFolds(job.path / "folds", plan) for name, plan in plans.items()}
    scored = {name: each.out_of_fold(data) for name, each in members.items()}
    rows, predictions = _stacked(list(scored.values()))
    weights = blend_weights(data.schema, predictions, rows.split)
    summary = _summary(data.schema, members, scored, weights)

    kept = {name: weight for name, weight in zip(members, weights, strict=True) if weight.any()}
    model, data = averaged_folds(job, data, prepare, [members[name] for name in kept], np.stack(list(kept.values())))
    cv = _held_out_blend(data.schema, [each.out_of_fold(data) for each in members.values()])
    if cv.folds is None:
        held_out = {"val": cv}
    else:
        val, predictions = _stacked([each.validated(data) for each in members.values()])
        held_out = {"val": replace(val, predictions=blended(data.schema, predictions, weights)), "cv": cv}
    metrics = {
        "train": training_metrics(list(members.values()), model),
        "blend": summary | {"left_out": dict(left_out)},
    }
    return Trained(model, data, held_out, metrics)


def _stacked(members: Sequence[Predicted]) -> tuple[Predicted, np.ndarray]:
    """The rows, which are the same for all, and the predictions [M, N, O]."""
    return members[0], np.stack([each.predictions for each in members])


def _held_out_blend(schema: Schema, members: Sequence[Predicted]) -> Predicted:
    rows, predictions = _stacked(members)
    if rows.folds is None or len(np.unique(rows.folds)) < 2:
        return Predicted(rows.split, blended(schema, predictions, blend_weights(schema, predictions, rows.split)))
    return replace(rows, predictions=cross_blended(schema, predictions, rows.split, rows.folds))


def _summary(
    schema: Schema, members: Mapping[str, FinishedFolds], scored: Mapping[str, Predicted], weights: np.ndarray
) -> dict[str, Any]:
    """`without_sharing` is the blend of the members that fit each task on its own."""
    names = [target.name for target in schema.targets]
    apart = [scored[name] for name, each in members.items() if not shares(each.model_name)]
    return {
        **_scores(schema, _held_out_blend(schema, list(scored.values()))),
        "without_sharing": _scores(schema, _held_out_blend(schema, apart)) if apart else None,
        "members": {
            name: {
                **_scores(schema, scored[name]),
                "weights": dict(zip(names, weight.tolist(), strict=True)),
                "shares": shares(each.model_name),
                "seconds": round(sum(train["seconds"] for train in each.trainings.values()), 1),
            }
            for (name, each), weight in zip(members.items(), weights, strict=True)
        },
    }


def _scores(schema: Schema, rows: Predicted) -> dict[str, Any]:
    """With a task column, a target is scored over all its rows."""
    scores = score(schema, rows.predictions, rows.split, only={target.main_metric for target in schema.targets})
    by_target = scores.pooled or scores.tasks
    return {
        "score": with_weights(scores.overall)["score"],
        "scores": {target.name: main_value(by_target[target.name]) for target in schema.targets},
    }
