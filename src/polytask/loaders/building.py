"""Builds the network for a user's backbone, and refuses the settings that have no meaning for it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from polytask.core.devices import CPU
from polytask.core.errors import PolytaskError, listing, warn
from polytask.loaders.batches import Part, labels_in
from polytask.loaders.layout import Layout
from polytask.loaders.network import PLAIN_MODEL, BackboneNetwork, architecture_named, staged_keys
from polytask.loaders.tally import metric_directions
from polytask.loaders.tasks import StatedTask, schema_of
from polytask.metrics.monitor import Monitor
from polytask.nn import MODELS
from polytask.training.settings import TrainingSettings

SCALING_LABELS = 1000  # from which a task's mean and scale are taken as known
SCALING_BATCHES = 50  # likewise


def with_scales(tasks: Sequence[StatedTask], parts: Iterable[Part]) -> tuple[list[StatedTask], list[Part]]:
    """Reads the first batches. Returns the tasks with their means and scales, and a batch with each one's labels."""
    schema = schema_of(tasks)
    examples: list[Part] = []
    seen: list[list[torch.Tensor]] = [[] for _ in tasks]

    def needs_more(task: int) -> bool:
        is_short = len(seen[task]) < SCALING_BATCHES and sum(map(len, seen[task])) < SCALING_LABELS
        return not seen[task] or (tasks[task].lacks_scale and is_short)

    for part in parts:
        for task, (values, observed) in labels_in(part, tasks, schema, CPU).items():
            if observed.any() and needs_more(task):
                if not seen[task] and not any(part is example for example in examples):
                    examples.append(part)
                    _warn_of_signs(tasks, part)
                seen[task].append(values[observed].double() if tasks[task].lacks_scale else observed)
        if not any(map(needs_more, range(len(tasks)))):
            break
    for stated, labels in zip(tasks, seen, strict=True):
        if stated.lacks_scale and labels and not (joined := torch.cat(labels)).isfinite().all():
            raise PolytaskError(
                f"{stated.name!r} has the label {joined[~joined.isfinite()][0]}. Give NaN for a missing one."
            )
    scaled = [
        task.scaled_to(torch.cat(labels)) if task.lacks_scale and labels else task
        for task, labels in zip(tasks, seen, strict=True)
    ]
    return scaled, examples


def _warn_of_signs(tasks: Sequence[StatedTask], part: Part) -> None:
    for stated in tasks:
        labels = part.labels.get(stated.name)
        if stated.task.is_event and isinstance(labels, torch.Tensor) and set(labels.unique().tolist()) == {-1, 1}:
            warn(f"The first labels of {stated.name!r} are -1 and 1, and -1 counts as missing. If it means no, give 0.")


def shares_in_stages(backbone: nn.Module, model: Mapping[str, Any]) -> bool:
    return isinstance(backbone, nn.Sequential) and architecture_named(model).in_stages is not None


def network_for(
    backbone: nn.Module, tasks: Sequence[StatedTask], layout: Layout, settings: TrainingSettings
) -> BackboneNetwork:
    model = f"model={settings.model['name']}"
    if any(map(nn.parameter.is_lazy, backbone.parameters())):
        raise PolytaskError("The backbone has lazy layers, whose sizes are not known yet. Run one batch through it.")
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse for layer in backbone.modules()):
        raise PolytaskError(
            "The backbone has an embedding with sparse=True, which the optimisers cannot train. Remove that."
        )
    stacked = [stated for stated in tasks if not stated.has_own_head]
    if settings.needs_funnel and not any(stated.given for stated in tasks):
        raise PolytaskError(
            f"{settings.needs_funnel} needs a funnel. "
            'Say which task follows which: {"name": "purchase", "kind": "binary", "given": "click"}.'
        )
    for stated in tasks:
        earlier = next((other for other in tasks if other.name == stated.given), stated)
        if (stated.input, stated.has_own_head) != (earlier.input, earlier.has_own_head):
            raise PolytaskError(
                f'{stated.name!r} is given {earlier.name!r}, so give both the same "input" and sort of head.'
            )
    is_on_top = not layout.stages and not architecture_named(settings.model).own_encoders
    if not stacked and is_on_top and settings.model["name"] != PLAIN_MODEL:
        raise PolytaskError(
            f"{model} would have no effect: every task has a head of its own, which reads the backbone's features. "
            f"Use model={PLAIN_MODEL}."
        )
    if layout.stages:
        _refuse_unstaged(settings.model)
    settings.require_shared_parameters()
    network = BackboneNetwork(backbone, tasks, layout, settings.model)
    has_shared = any(weight.requires_grad and name not in network.owners for name, weight in network.named_parameters())
    if settings.combines_gradients and not has_shared:
        raise PolytaskError(
            f"gradients={settings.gradients['name']} acts on shared parameters, and with {model} on a frozen backbone "
            "there are none. Unfreeze some, or use model=shared_bottom."
        )
    return network


def _refuse_unstaged(model: Mapping[str, Any]) -> None:
    for key, (_, default) in MODELS.fields(model["name"]).items():
        if key not in staged_keys(model) and model[key] != (list(default) if isinstance(default, tuple) else default):
            raise PolytaskError(f"model.{key} would have no effect: the backbone's stages are the layers. Remove it.")


def monitor_for(settings: TrainingSettings, tasks: Sequence[StatedTask]) -> Monitor:
    """Also knows the metrics of dense tasks and the user's own."""
    further: dict[str, bool] = {}
    for stated in tasks:
        directions = metric_directions(stated)
        further |= directions | {f"{stated.name}.{name}": lower for name, lower in directions.items()}
        if (main := next(iter(stated.metrics), None)) and main not in directions:
            warn(
                f"The metric {main!r} of {stated.name!r} does not say whether more is better, so another picks the "
                "checkpoint. Set higher_is_better on its class."
            )
    return Monitor(settings.monitor, schema_of(tasks), further=further)


def require_labels(tasks: Sequence[StatedTask], examples: Sequence[Part]) -> None:
    found = {
        task
        for part in examples
        for task, own in labels_in(part, tasks, schema_of(tasks), CPU).items()
        if own.observed.any()
    }
    if lacking := [repr(stated.name) for task, stated in enumerate(tasks) if task not in found]:
        raise PolytaskError(f"No training batch has a label for {listing(lacking)}. Add labels, or remove the task.")


def load_weights(module: nn.Module, weights: Mapping[str, torch.Tensor], path: Path) -> None:
    """Loads all weights, or none if the user's backbone or heads are not those that were trained."""
    own = module.state_dict()
    expected = {
        name: list(value.shape) for name, value in weights.items() if not name.startswith(("trained.", "purpose"))
    }
    found = {name: list(value.shape) for name, value in own.items() if not name.startswith(("trained.", "purpose"))}
    if name := next((name for name in expected | found if expected.get(name) != found.get(name)), None):
        short = re.sub(r"^(network\.)?(encoder\.backbones\.0\.)?", "", name)
        raise PolytaskError(
            f"The weights in {path} are for another backbone or head: {short} is {expected.get(name, 'absent')} there, "
            f"and {found.get(name, 'absent')} here. Build it as for training."
        )
    module.load_state_dict(weights)
