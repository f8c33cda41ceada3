"""Builds the module for a user's own backbone, without any of the code for tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from polytask.config.assignments import nested
from polytask.config.values import values_for
from polytask.core.errors import PolytaskError
from polytask.core.seeds import seeded
from polytask.core.settings import checked
from polytask.lightning_api.keys import BACKBONE_KEYS, JOINT, Module, require_keys, require_network
from polytask.metrics.monitor import Monitor
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.schema import Schema
from polytask.training.backbone.network import BackboneNetwork
from polytask.training.backbone.tasks import schema_for
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import SCHEDULERS
from polytask.training.settings import TrainingSettings
from polytask.training.sources.loaders import LoaderSource


def module_for_backbone(
    cls: Callable[..., Module],
    backbone: nn.Module,
    width: int,
    tasks: Sequence[Mapping[str, Any]],
    given: Mapping[str, Any],
) -> Module:
    if not isinstance(backbone, nn.Module):
        raise PolytaskError(f"The backbone is a {type(backbone).__name__}. Give an object of torch.nn.Module.")
    if any(map(nn.parameter.is_lazy, backbone.parameters())):
        raise PolytaskError("The backbone has lazy layers, whose sizes are not known yet. Run one batch through it.")
    if not isinstance(width, int) or width < 1:
        raise PolytaskError(f"width={width!r} is not valid: give the number of features that the backbone returns.")
    schema = schema_for(tasks)
    require_keys(given, BACKBONE_KEYS)
    settings = _settings(given)
    if settings.needs_funnel and not any(task.given for task in schema.targets):
        raise PolytaskError(
            f"{settings.needs_funnel} needs a funnel. "
            'Say which task follows which: {"name": "purchase", "kind": "binary", "given": "click"}.'
        )
    settings.require_shared_parameters()
    if unused := next(_unused(settings, given, schema), None):
        key, reason = unused
        raise PolytaskError(f"{key} would have no effect: {reason}. Remove it.")
    monitor = Monitor(settings.monitor, schema)
    with seeded(settings.seed, JOINT.name):
        network = BackboneNetwork(schema, backbone, width, settings.model)
        return cls(network, LoaderSource(network, settings), settings, JOINT, monitor)


def _settings(given: Mapping[str, Any]) -> TrainingSettings:
    values = values_for(given)
    require_network(values["model"]["name"])
    return checked(TrainingSettings, {key: values[key] for key in TrainingSettings.model_fields if key in values})


def _unused(settings: TrainingSettings, given: Mapping[str, Any], schema: Schema) -> Iterator[tuple[str, str]]:
    """Yields each key that was changed from its default and would not be read, with the reason."""
    asks_for_routing = "model.routing" in nested(given) and settings.model["routing"]
    if asks_for_routing and not _settings({"model": settings.model["name"]}).model["routing"]:
        yield "model.routing", "it needs data.task_column"
    if len(schema.tasks) == 1 and settings.combines_gradients:
        yield "gradients", "it compares tasks, and there is only one"
    if len(schema.tasks) == 1 and settings.weighting_class.compares_tasks:
        yield "weighting", "it compares tasks, and there is only one"
    for registry in (MODELS, WEIGHTINGS, GRADIENTS, OPTIMIZERS, SCHEDULERS):
        values = getattr(settings, registry.kind)
        for key, reason in registry.unread(values).items():
            _, default = registry.fields(values["name"])[key]
            if values[key] not in (None, list(default) if isinstance(default, tuple) else default):
                yield f"{registry.kind}.{key}", reason
