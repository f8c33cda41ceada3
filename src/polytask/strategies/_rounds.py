"""Chooses among a strategy's rounds, and reports them."""

from collections.abc import Sequence
from typing import Any

from polytask.metrics.values import main_metrics, main_value
from polytask.trained.model import Model, scores_on
from polytask.training.stage import Fitter


def val_score(fitter: Fitter, name: str, model: Model) -> float | None:
    """Scores over all rows, since a task column's small tasks would make the mean over tasks too noisy to choose by."""

    def measure() -> float | None:
        scores = scores_on(model, fitter.data.val, main_metrics())
        judged = scores.pooled if scores.pooled and not model.schema.scales else scores.tasks
        return scores.steady_mean({task: main_value(own) for task, own in judged.items()})

    score: float | None = fitter.decide(f"score of {name}", measure)
    return score


def best_round(fitter: Fitter, title: str, rounds: Sequence[dict[str, Any]]) -> int:
    """Returns the earliest round with the best `val_score`, or the last if one has no score."""
    scores = [record["val_score"] for record in rounds]
    best = len(rounds) - 1 if None in scores else scores.index(max(scores))
    table = [record | {"kept": "yes" if index == best else ""} for index, record in enumerate(rounds)]
    fitter.report["rounds"] = {title: table}
    return best
