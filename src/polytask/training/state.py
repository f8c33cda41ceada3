"""Adds the trained weights, and what they are for, to the LightningModule's state dict, and takes them out again.

The keys under `network.` are the averaged weights, which are scored. Those under `trained.` are the optimiser's.
"""

import json
import math
import zlib
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from polytask.core.errors import PolytaskError, listing
from polytask.nn.tuned import tuned_backbones, with_own_names, with_stored_names
from polytask.schema import Schema
from polytask.store.migrate import migrate_weights
from polytask.tasks.base import Task
from polytask.training.callbacks.weight_average import WeightAverage

State = dict[str, Any]
FIX = "Build the module as it was built for the checkpoint."


class Averaging(Protocol):
    average: WeightAverage
    schema: Schema


def complete(module: Averaging, state: State, prefix: str, *_: Any) -> None:
    """Adds to a state dict that is being saved."""
    average, schema = module.average, module.schema
    averages, trained = average.weights()
    _put(state, f"{prefix}network.", averages)
    _put(state, f"{prefix}trained.", trained)
    for part in ("network", "trained") if tuned_backbones(average.network) else ():
        _put(state, f"{prefix}{part}.", with_stored_names(average.network, _taken(state, f"{prefix}{part}.")))
    state[f"{prefix}purpose"] = torch.frombuffer(bytearray(json.dumps(_purpose(schema)), "ascii"), dtype=torch.uint8)


def take_over(module: Averaging, state: State, prefix: str, *_: Any) -> None:
    """Takes what `complete` added out of a state dict that is being loaded."""
    average, schema = module.average, module.schema
    if (stored := state.pop(f"{prefix}purpose", None)) is not None:
        _require_same_purpose(json.loads(bytes(stored.byte().tolist())), _purpose(schema))
    migrate_weights(state, prefix, {name for name, _ in average.network.named_parameters(remove_duplicate=False)})
    if tuned_backbones(average.network):
        _give_own_names(state, prefix, average.network)
    trained = _taken(state, f"{prefix}trained.")

    averages = {key.removeprefix(f"{prefix}network."): value for key, value in state.items()}
    average.restore(averages, trained)


def _give_own_names(state: State, prefix: str, network: nn.Module) -> None:
    """Renames a backbone's weights. That needs all of them, so the frozen ones fill the gaps of the trained ones."""
    whole = _taken(state, f"{prefix}network.")
    _put(state, f"{prefix}network.", with_own_names(network, whole))
    if trained := _taken(state, f"{prefix}trained."):
        _put(state, f"{prefix}trained.", with_own_names(network, whole | trained))


def _put(state: State, prefix: str, weights: dict[str, Tensor]) -> None:
    state.update({prefix + name: value for name, value in weights.items()})


def _taken(state: State, prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}


def _purpose(schema: Schema) -> dict[str, Any]:
    """Returns what gives the network's outputs and inputs their meaning, which the tensors' shapes do not show."""
    tasks = {
        task.name: {
            "kind": task.kind,
            "classes": list(task.classes),
            "outputs": task.width,
            "given": task.given,
            "mean": task.mean,
            "scale": task.scale,
        }
        | task.model_dump(mode="json", exclude=set(Task.model_fields))
        for task in schema.targets
    }
    inputs = [
        [feature.title, zlib.crc32(json.dumps(feature.categories).encode())]
        for features in schema.inputs.values()
        for feature in features
    ]
    return {"tasks": tasks, "groups": list(schema.groups), "inputs": inputs}


def _require_same_task(name: str, stored: dict[str, Any], own: dict[str, Any]) -> None:
    def differs(key: str) -> bool:
        if isinstance(stored[key], float):
            return not math.isclose(stored[key], own[key], abs_tol=1e-6 * stored["scale"])
        return stored[key] != own[key]

    if key := next(filter(differs, stored), None):
        raise PolytaskError(f"The task {name!r} has {key}={stored[key]} in the checkpoint, and {own[key]} here. {FIX}")


def _require_same_purpose(stored: dict[str, Any], own: dict[str, Any]) -> None:
    if list(stored["tasks"]) != list(own["tasks"]):
        theirs, ours = (listing(map(repr, purpose["tasks"])) for purpose in (stored, own))
        raise PolytaskError(f"The checkpoint has the tasks {theirs}, in that order, and this module has {ours}. {FIX}")
    for name, task in stored["tasks"].items():
        _require_same_task(name, task, task | own["tasks"][name])
    if stored["groups"] != own["groups"]:
        raise PolytaskError(f"The checkpoint's task column has other values than this module's. {FIX}")
    if stored["inputs"] != own["inputs"]:
        raise PolytaskError(f"The checkpoint is for other input columns or categories than this module's. {FIX}")
