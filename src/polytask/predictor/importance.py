"""Permutation importance."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from polytask.core.batch import Inputs
from polytask.core.devices import on_device
from polytask.core.seeds import generator
from polytask.data.dataset import Split
from polytask.metrics.scores import score
from polytask.metrics.values import main_metrics, main_value
from polytask.predictor.outputs import infer
from polytask.predictor.predictor import Predictor
from polytask.schema import Schema

IMPORTANCE_REPEATS = 3


def permutation_importance(
    predictor: Predictor, val: Split, seed: int, track: Callable[[list[str]], Iterable[str]] = iter
) -> dict[str, dict[str, float]]:
    """For each task, how far its AUC or R2 falls when one column is shuffled (Breiman 2001), largest first."""
    module = on_device(predictor.module, predictor.device)

    def main_values(inputs: Inputs) -> dict[str, float]:
        scores = score(predictor.schema, infer(predictor.schema, module, inputs), val, only=main_metrics())
        return {name: value for name, task in scores.tasks.items() if (value := main_value(task)) is not None}

    intact = main_values(val.rows.inputs)
    falls: dict[str, dict[str, float]] = {task: {} for task in intact}
    for column in track(list(predictor.transform.columns)):
        orders = (torch.randperm(len(val), generator=generator(seed, column, n)) for n in range(IMPORTANCE_REPEATS))
        shuffled = [main_values(_shuffled(predictor.schema, val.rows.inputs, column, order)) for order in orders]
        for task, value in intact.items():
            falls[task][column] = value - float(np.mean([each[task] for each in shuffled]))
    return {task: dict(sorted(each.items(), key=lambda item: -item[1])) for task, each in falls.items()}


def _shuffled(schema: Schema, inputs: Inputs, column: str, order: torch.Tensor) -> Inputs:
    """All the features of one column, such as the parts of a date, move together."""
    for name in schema.inputs:
        own = torch.tensor([each == column for each in schema.columns_of(name)])
        if own.any():
            inputs = inputs.replace(**{name: torch.where(own, inputs[name][order], inputs[name])})
    return inputs
