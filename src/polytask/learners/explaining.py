"""Measures how a model uses its columns, for the run to store and report."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from polytask.columns.known import with_none_known
from polytask.core.seeds import generator
from polytask.predictor import Predictor
from polytask.predictor.explaining.background import background_of
from polytask.predictor.explaining.shapley import Explainer
from polytask.predictor.importance import permutation_importance
from polytask.rows.dataset import Split

SHUFFLES = 3
EXPLAINED_CELLS = 8000  # rows times columns, within these bounds on the rows
FEWEST_ROWS, MOST_ROWS = 25, 200


def with_background(model: Predictor, train: Split) -> Predictor:
    """Gives the model the rows that `explain` compares with. `train` is encoded as the model encodes."""
    return replace(model, background=background_of(model.schema, with_none_known(train.rows.inputs)))


def column_metrics(model: Predictor, val: Split, seed: int, console: Console) -> dict[str, Any]:
    """Returns what `importance=true` adds to metrics.json: a number for each task, or output, and column."""
    progress_bar = partial(track, console=console, transient=True, disable=not console.is_terminal)
    falls = permutation_importance(model, val, SHUFFLES, seed, partial(progress_bar, description="importance"))
    return {
        "importance": {task: {column: fall.mean for column, fall in own.items()} for task, own in falls.items()},
        "importance_std": {task: {column: fall.std for column, fall in own.items()} for task, own in falls.items()},
        "contributions": _mean_contributions(model, val, seed, partial(progress_bar, description="contributions")),
    }


def _mean_contributions(
    model: Predictor, val: Split, seed: int, track: Callable[[Any], Iterable[Any]]
) -> dict[str, dict[str, float]]:
    """Averages the absolute contributions on a sample of the rows, and lists the largest first."""
    explainer = Explainer(model)
    size = min(max(EXPLAINED_CELLS // len(explainer.columns), FEWEST_ROWS), MOST_ROWS)
    sample = torch.randperm(len(val), generator=generator(seed, "contributions"))[:size]
    explained = torch.cat([explainer(val.rows.inputs.take(rows)) for rows in track(sample.split(10))])
    means = explained[:, :-1].abs().mean(0).T.tolist()
    return {
        output: dict(sorted(zip(explainer.columns, own, strict=True), key=lambda pair: -pair[1]))
        for output, own in zip(explainer.outputs, means, strict=True)
    }
