"""Turns a module's raw outputs into probabilities and values."""

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.nn.exposure import with_exposure
from polytask.nn.network import Network
from polytask.nn.routing import ROUTES_FROM
from polytask.schema import Schema


def activate(schema: Schema, outputs: Tensor, inputs: Inputs) -> Tensor:
    """Maps logits and scaled values [O, B] to probabilities and values in the labels' units, [B, O]."""
    if schema.scales:
        outputs = schema.on_targets_scales(outputs, inputs.group)
    outputs = with_exposure(schema, outputs, inputs)
    parts = outputs.split([target.width for target in schema.targets])
    return torch.cat([target.activate(part) for target, part in zip(schema.targets, parts, strict=True)]).T


def outputs_for(schema: Schema, predictions: np.ndarray, inputs: Inputs) -> Tensor:
    """Undoes `activate`."""
    parts = torch.from_numpy(predictions).T.split([target.width for target in schema.targets])
    outputs = torch.cat([target.outputs_for(part) for target, part in zip(schema.targets, parts, strict=True)])
    return schema.on_own_scales(outputs - with_exposure(schema, torch.zeros_like(outputs), inputs), inputs.group)


@torch.no_grad()
def infer(schema: Schema, module: nn.Module, inputs: Inputs) -> np.ndarray:
    """Predicts [N, O] on the module's device. It returns float64, so that confident probabilities keep their order."""
    device = device_of(module)
    size = _rows_at_once(schema, module)
    predictions = np.empty((inputs.rows, schema.offsets[-1]))
    if module.training:
        module.eval()
    with torch.autocast(device.type, enabled=False):
        for start in range(0, inputs.rows, size):
            rows = inputs.take(slice(start, start + size))
            predictions[start : start + size] = activate(schema, module(rows.to(device)).cpu().double(), rows).numpy()
    return predictions


def _rows_at_once(schema: Schema, module: nn.Module) -> int:
    """Picks as many rows as keep the activations of all tasks, or the weights of each row's own, in the cache."""
    if schema.group_count >= ROUTES_FROM:
        networks = [layer for layer in module.modules() if isinstance(layer, Network)]
        if networks and all(network.routes for network in networks):
            return max(1024 // len(schema.targets), 16)
    return min(max(65_536 // len(schema.tasks), 16), 4096)


def takes_unseen(module: nn.Module) -> bool:
    """Says whether it predicts for a value of the task column that training lacked, as the group after the last."""
    return bool(getattr(module, "takes_unseen_tasks", False))


def parameter_count(module: nn.Module) -> int:
    """Counts parameters. A solved module has none in torch's sense, and says how many numbers it `fitted`."""
    fitted = sum(getattr(layer, "fitted", 0) for layer in module.modules())
    return sum(weights.numel() for weights in module.parameters()) + fitted
