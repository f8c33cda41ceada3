"""What a run stores and reports about its model's use of the columns."""

from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import track

from polytask.data.dataset import Split
from polytask.predictor import Predictor
from polytask.predictor.importance import permutation_importance


def with_background(model: Predictor, train: Split) -> Predictor:
    """`train` is encoded as the model encodes."""
    return model


def column_metrics(model: Predictor, val: Split, seed: int, console: Console) -> dict[str, Any]:
    """What `importance=true` adds to metrics.json. Each entry has a number for each task and column."""
    with_progress_bar = partial(track, description="importance", console=console, transient=True)
    return {"importance": permutation_importance(model, val, seed, with_progress_bar)}
