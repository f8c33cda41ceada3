"""Which models a comparison trains, and with what settings.

A model goes by the name of its option in the `model` group. For an option of the user's, that is not `model.name`.
"""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments
from polytask.config.composing import as_overrides, composed, values_of
from polytask.config.models import ALL_MODELS, baseline_of, is_blend, is_network, shares
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.learners.solved.base import DesignOptions
from polytask.linear.grams import MOST_NUMBERS
from polytask.nn.bias import BiasTerm
from polytask.strategies import Traits
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design
from polytask.training.targets import TARGET

TREES = "lightgbm"
SMALL_TASK = 2000  # training rows, under which linear models are worth a try
FEW_TASKS = 32
NARROW = 300  # columns, past which their cross-validation is slow


def suits_solving(data: TableDataset) -> bool:
    """Whether models that are no networks can train on it."""
    return not data.shards and BiasTerm.INPUT not in data.schema.inputs


def suitable_models(data: TableDataset) -> list[str]:
    schema, tasks = data.schema, len(data.schema.tasks)
    networks = ["shared_bottom", "mmoe", "ple"]
    if any(target.given for target in schema.targets):
        networks.append("esmm")
    width = Design(schema, DesignOptions().levels, []).width + schema.numeric
    is_narrow = width <= NARROW and schema.group_count * schema.offsets[-1] * (width + 2) ** 2 <= MOST_NUMBERS
    suits_linear = is_narrow and suits_solving(data) and all(target.least_squares for target in schema.targets)
    if not suits_linear or data.labelled.median() >= SMALL_TASK:
        return networks if tasks <= FEW_TASKS else networks[:1]
    linear = ["shared_ridge", "mtrl"] if schema.groups else ["mtrl"]
    return [*linear, "shared_bottom", "mmoe"] if tasks <= FEW_TASKS else linear


def with_baselines(options: Sequence[str], given: Assignments, location: ConfigLocation, trees: bool) -> list[str]:
    """Baselines first, then the models, then LightGBM if it is installed."""
    names = [
        each if each in ALL_MODELS.names() else _values(each, given, location)["model"]["name"] for each in options
    ]
    baselines = list(filter(None, map(baseline_of, names))) or ["single_task"]
    extra = [TREES] if trees and find_spec(TREES) else []
    return list(dict.fromkeys([*baselines, *options, *extra]))


def settings_for(options: Sequence[str], given: Assignments, location: ConfigLocation) -> dict[str, Settings]:
    """A setting goes to every model that it makes sense for. One that suits none is refused."""
    values = {option: _values(option, given, location) for option in options}
    names = {option: values[option]["model"]["name"] for option in options}
    for option in (option for option in options if is_blend(names[option])):
        raise PolytaskError(
            f"{option} blends models that share with those that do not, and its own report compares them. "
            f"Remove it from models, and run: polytask train model={option}"
        )
    keys_of_any = {key for name in names.values() for key in _model_keys(name)}
    has_networks = any(map(is_network, names.values()))
    has_sharing_networks = any(is_network(name) and shares(name) for name in names.values())

    settings = {}
    for option in sorted(options, key=lambda option: not shares(names[option])):  # an error names the user's model
        name, own = names[option], values[option]
        keys_of_others = keys_of_any - _model_keys(name)
        own["model"] = {key: value for key, value in own["model"].items() if key not in keys_of_others}
        is_solved_beside_networks = has_networks and not is_network(name)
        if is_solved_beside_networks or (has_sharing_networks and not shares(name)):
            own |= {"weighting": {"name": "fixed"}, "gradients": {"name": "sum"}}
        if is_solved_beside_networks:
            own |= _for_solving(own, on_cluster="hydra/launcher" in given and "ddp" in own["trainer"].values())
        settings[option] = Settings.checked(own)
    if (first := settings[options[0]]).source:
        raise PolytaskError(
            f"{'init' if first.init else 'strategy.source'} fixes the model, so there is nothing to compare. Remove it."
        )
    return {option: settings[option] for option in options}


def _values(option: str, given: Assignments, location: ConfigLocation) -> dict[str, Any]:
    values = values_of(composed(as_overrides({"model": [option]} | given, location), location))
    if "name" not in values["model"]:
        raise PolytaskError(
            f"model={option} does not say which model it is. Add a line such as `name: ple` to its file."
        )
    return values


def _model_keys(name: str) -> set[str]:
    return {"name", *ALL_MODELS.fields(name), *ALL_MODELS.common(name).model_fields}


def _for_solving(values: Mapping[str, Any], on_cluster: bool) -> dict[str, Any]:
    """A model that is no network goes without the settings that only networks can take."""
    strategy = {"name": "joint"} if Traits.of(values["strategy"]["name"]).needs_network else values["strategy"]
    trainer = {key: value for key, value in values["trainer"].items() if key not in ("strategy", "num_nodes")}
    return {
        "strategy": strategy,
        "optimizer": {"name": "adamw"} if TARGET in values["optimizer"] else values["optimizer"],
        "scheduler": {"name": "none"},
        "callbacks": {},
        "compile": False,
        "trainer": trainer | {"devices": "auto" if on_cluster else 1},
        "data": values["data"] | {"streaming": None},
    }
