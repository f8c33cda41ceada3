"""Builds the module for a user's own backbone, without any of the code for tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from polytask.config.assignments import nested
from polytask.config.overrides import Name, map_leaves
from polytask.config.values import values_for
from polytask.core.errors import PolytaskError, warn
from polytask.core.files import damaged
from polytask.core.seeds import seeded
from polytask.core.settings import checked
from polytask.lightning_api.keys import BACKBONE_KEYS, JOINT, Module, require_keys, require_network
from polytask.loaders.batches import parts_in
from polytask.loaders.building import load_weights, monitor_for, network_for, shares_in_stages, with_scales
from polytask.loaders.layout import Layout
from polytask.loaders.network import PLAIN_MODEL
from polytask.loaders.own_modules import as_module, unscaled_where_bounded
from polytask.loaders.source import LoaderSource
from polytask.loaders.tasks import StatedTask, require_objects, stated_tasks, with_objects
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.store.migrate import migrate_checkpoint
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import SCHEDULERS
from polytask.training.settings import TrainingSettings
from polytask.training.targets import TARGET


def module_for_backbone(
    cls: Callable[..., Module], backbone: Any, tasks: Any, width: Any, example: Any, given: Mapping[str, Any]
) -> Module:
    stated, is_listed, backbone = (
        stated_tasks(tasks),
        isinstance(backbone, list | tuple | nn.ModuleList),
        as_module(backbone),
    )
    require_keys(given, BACKBONE_KEYS)
    if example is not None or all(task.has_own_head for task in stated):
        given = with_plain_model(given)
    settings = _settings(given)
    in_stages = shares_in_stages(backbone, settings.model)
    if example is not None:
        parts = parts_in(example, [task.name for task in stated])
        layout = Layout.of_parts(backbone, stated, parts, in_stages)
        stated = unscaled_where_bounded(backbone, stated, with_scales(stated, parts)[0], parts)
    elif in_stages and is_listed:
        raise PolytaskError(f"model={settings.model['name']} needs the stages' widths. Pass a batch as example=.")
    else:
        layout = Layout.of_width(stated, width)
    if unused := next(_unused(settings, given, len(stated)), None):
        key, reason = unused
        raise PolytaskError(f"{key} would have no effect: {reason}. Remove it.")
    return _module(cls, backbone, stated, layout, settings)


def module_from_checkpoint(
    cls: Callable[..., Module], path: Path, backbone: Any, tasks: Any, given: Mapping[str, Any]
) -> Module:
    """Builds the module that the checkpoint describes. It imports nothing that the checkpoint names."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damage shows as nearly any kind
        raise damaged(path, error) from None
    stored = migrate_checkpoint(checkpoint.get("polytask", {}))["source"]
    if backbone is None or "network" not in stored:
        cause = (
            "Pass the backbone: load_from_checkpoint(path, backbone=Net()). For a table, build"
            if backbone is None
            else "This one does not describe a network on a backbone. Build"
        )
        raise PolytaskError(
            f"A checkpoint holds no table or backbone. {cause} the module as for training, and then pass ckpt_path to "
            'the Trainer or call module.load_state_dict(torch.load(path)["state_dict"]).'
        )
    require_keys(given, BACKBONE_KEYS)
    named = {key.partition(".")[0] for key in given if "." not in key}
    kept = {key: value for key, value in stored["settings"].items() if key not in named}
    for key in [key for key, value in kept.items() if isinstance(value, Mapping) and TARGET in value]:
        warn(
            f"The checkpoint's {key} is {kept.pop(key)[TARGET]}, which is not imported. To train on, pass {key}= again."
        )
    literal = map_leaves(lambda value: Name(value) if isinstance(value, str) else value, kept)
    stated = with_objects(stored["network"]["tasks"], tasks)
    require_objects(stated)
    module = _module(
        cls, as_module(backbone), stated, Layout(**stored["network"]["layout"]), _settings(literal | dict(given))
    )
    load_weights(module, checkpoint["state_dict"], path)
    return module


def _module(
    cls: Callable[..., Module],
    backbone: nn.Module,
    tasks: Sequence[StatedTask],
    layout: Layout,
    settings: TrainingSettings,
) -> Module:
    monitor = monitor_for(settings, tasks)
    with seeded(settings.seed, JOINT.name):
        network = network_for(backbone, tasks, layout, settings)
        return cls(network, LoaderSource(network, settings), settings, JOINT, monitor)


def with_plain_model(given: Mapping[str, Any]) -> dict[str, Any]:
    """Makes the model `hard_sharing`, unless one is named."""
    model = given.get("model", {})
    return {**given, "model": {"name": PLAIN_MODEL, **model} if isinstance(model, Mapping) else model}


def _settings(given: Mapping[str, Any]) -> TrainingSettings:
    values = values_for(given)
    require_network(values["model"]["name"])
    return checked(TrainingSettings, {key: values[key] for key in TrainingSettings.model_fields if key in values})


def _unused(settings: TrainingSettings, given: Mapping[str, Any], tasks: int) -> Iterator[tuple[str, str]]:
    """Yields each key that was changed from its default and would not be read, with the reason."""
    asks_for_routing = "model.routing" in nested(given) and settings.model["routing"]
    if asks_for_routing and not _settings({"model": settings.model["name"]}).model["routing"]:
        yield "model.routing", "it needs data.task_column"
    if tasks == 1 and settings.combines_gradients:
        yield "gradients", "it compares tasks, and there is only one"
    if tasks == 1 and settings.weighting_class.compares_tasks:
        yield "weighting", "it compares tasks, and there is only one"
    for registry in (MODELS, WEIGHTINGS, GRADIENTS, OPTIMIZERS, SCHEDULERS):
        values = getattr(settings, registry.kind)
        for key, reason in registry.unread(values).items():
            _, default = registry.fields(values["name"])[key]
            if values[key] not in (None, list(default) if isinstance(default, tuple) else default):
                yield f"{registry.kind}.{key}", reason
