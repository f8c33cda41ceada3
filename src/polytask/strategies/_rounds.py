"""Choosing among a strategy's rounds, and reporting them."""

from collections.abc import Sequence
from typing import Any

from polytask.metrics.values import main_metrics, main_value
from polytask.trained.model import Model, scores_on
from polytask.training.stage import Fitter


def val_score(fitter: Fitter, name: str, model: Model) -> float | None:
    """Over all rows, where a task column's small tasks would make the mean over tasks too noisy to choose by."""

    def measure() -> float | None:
        scores = scores_on(model, fitter.data.val, main_metrics())
        return scores.steady_mean({task: main_value(own) for task, own in (scores.pooled or scores.tasks).items()})

    score: float | None = fitter.decide(f"score of {name}", measure)
    return score


def best_round(fitter: Fitter, title: str, rounds: Sequence[dict[str, Any]]) -> int:
    """By `val_score`: the earliest of the best, or the last if none has a score."""
    scores = [each["val_score"] for each in rounds]
    best = len(rounds) - 1 if None in scores else scores.index(max(scores))
    fitter.report["rounds"] = {title: [each | {"kept": "yes" if at == best else ""} for at, each in enumerate(rounds)]}
    return best
