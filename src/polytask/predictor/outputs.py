"""From a module's raw outputs to probabilities and values, and from those to named columns."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.schema import Schema
from polytask.data.spec import refuse_collisions
from polytask.metrics.scores import outcomes


def activate(schema: Schema, outputs: Tensor) -> Tensor:
    """Logits and scaled values [O, B] to probabilities and values in the labels' units, [B, O]."""
    parts = []
    for target, raw in zip(schema.targets, outputs.split([target.width for target in schema.targets]), strict=True):
        if target.kind == "regression":
            parts.append(raw * raw.new_tensor(target.scale) + raw.new_tensor([[target.mean], [0]][: target.width]))
        else:
            parts.append(raw.sigmoid() if target.kind == "binary" else raw.softmax(0))
    return torch.cat(parts).T


@torch.no_grad()
def infer(schema: Schema, module: nn.Module, inputs: Inputs) -> np.ndarray:
    """Predictions [N, O] in float64, so that confident probabilities keep their order."""
    device = next(iter(module.state_dict().values())).device
    size = min(max(65_536 // len(schema.tasks), 16), 4096)
    predictions = np.empty((inputs.rows, schema.offsets[-1]))
    module.eval()
    with torch.autocast(device.type, enabled=False):
        for start in range(0, inputs.rows, size):
            outputs = module(inputs.take(slice(start, start + size)).to(device))
            predictions[start : start + size] = activate(schema, outputs.cpu().double()).numpy()
    return predictions


def takes_unseen(module: nn.Module) -> bool:
    """Whether it predicts for a value of the task column that training lacked, as the group after the last."""
    return bool(getattr(module, "takes_unseen_tasks", False))


def parameter_count(module: nn.Module) -> int:
    """A solved module has no parameters in torch's sense, and says how many numbers it `fitted`."""
    return sum(each.numel() for each in module.parameters()) + sum(getattr(m, "fitted", 0) for m in module.modules())


def _class_names(classes: tuple[str, ...], indices: np.ndarray) -> pa.Array:
    return pa.array(classes).take(pa.array(np.nan_to_num(indices).astype(int), mask=np.isnan(indices)))


def prediction_columns(schema: Schema, predictions: np.ndarray, thresholds: Mapping[str, float]) -> pa.Table:
    columns = []
    for outcome in outcomes(schema):
        name, classes, predicted = (
            outcome.name,
            outcome.target.classes,
            outcome.predicted(schema, predictions),
        )
        if outcome.target.kind == "multiclass":
            columns.append((name, _class_names(classes, predicted.argmax(1))))
            columns += [(f"{name}.{each}", column) for each, column in zip(classes, predicted.T, strict=True)]
        else:
            columns.append((name, predicted))
        if outcome.target.has_std:
            columns.append((f"{name}.std", predictions[:, schema.offsets[outcome.index] + 1]))
        if name in thresholds:
            columns.append((f"{name}.decision", _class_names(classes, 1.0 * (predicted >= thresholds[name]))))
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])


def label_columns(schema: Schema, values: np.ndarray) -> pa.Table:
    """Labels in the terms of the predictions: 0 or 1, a class's name, or a value."""
    columns = []
    for outcome in outcomes(schema):
        labels = outcome.labels(schema, values)
        if outcome.target.kind == "multiclass":
            columns.append(_class_names(outcome.target.classes, labels))
        else:
            columns.append(pa.array(labels, mask=np.isnan(labels)))
    return pa.table(columns, names=[f"{outcome.name}.label" for outcome in outcomes(schema)])


def check_names(schema: Schema, with_decisions: bool) -> None:
    """Refuse tasks whose output columns would collide."""
    binary = [outcome.name for outcome in outcomes(schema) if with_decisions and outcome.target.kind == "binary"]
    predictions = prediction_columns(schema, np.empty((0, schema.offsets[-1])), dict.fromkeys(binary, 0.5))
    labels = label_columns(schema, np.empty((0, len(schema.targets))))
    try:
        refuse_collisions(predictions.column_names + labels.column_names)
    except ValueError as error:
        raise PolytaskError(str(error)) from None
