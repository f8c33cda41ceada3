"""Which models a comparison trains, and with what settings.

A model goes by the name of its option in the config group `model`. For an option of the user's, that is not `model.name`.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments
from polytask.config.composing import config_for, values_of
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.learners.base import NO_BALANCING
from polytask.learners.registry import LEARNERS, shares
from polytask.learners.solved.base import DesignOptions
from polytask.linear.grams import MOST_NUMBERS
from polytask.nn.bias import BiasTerm
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design

TREES = "lightgbm"
SMALL_TASK = 2000  # training rows, under which linear models are worth a try
FEW_TASKS = 32
NARROW = 300  # columns, past which their cross-validation is slow


def suits_solving(data: TableDataset) -> bool:
    """Says whether the solved models can train on this data."""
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
    """Lists the baselines first, then the models, then LightGBM if it is installed."""
    known = LEARNERS.names()
    names = [option if option in known else _values(option, given, location)["model"]["name"] for option in options]
    baselines = [baseline for name in names if (baseline := LEARNERS[name].baseline)] or ["single_task"]
    extra = [TREES] if trees and find_spec(TREES) else []
    return list(dict.fromkeys([*baselines, *options, *extra]))


def settings_for(options: Sequence[str], given: Assignments, location: ConfigLocation) -> dict[str, Settings]:
    """Gives a setting to every model that takes it. One that suits none is refused."""
    values = {option: _values(option, given, location) for option in options}
    names = {option: values[option]["model"]["name"] for option in options}
    sharing_first = sorted(options, key=lambda option: not shares(names[option]))  # an error names the user's model
    keys_of_any = {key for name in names.values() for key in _model_keys(name)}
    replacements = {}
    for option in sharing_first:
        own, keys_of_others = values[option], keys_of_any - _model_keys(names[option])
        own["model"] = {key: value for key, value in own["model"].items() if key not in keys_of_others}
        replacements[option] = LEARNERS.build(LEARNERS.check(own["model"])).replacements(own)
    taken_by_none = set.intersection(*map(set, replacements.values()))
    baselines = [option for option, name in names.items() if LEARNERS[name].baseline == name]
    others_balance = any("weighting" not in replacements[option] for option in options if option not in baselines)

    settings = {}
    for option in sharing_first:
        own = values[option]
        changes = {key: value for key, value in replacements[option].items() if key not in taken_by_none}
        if "trainer" in changes and "hydra/launcher" in given and "ddp" in own["trainer"].values():
            changes["trainer"]["devices"] = "auto"  # a cluster's job has as many as the networks ask for
        if others_balance and option in baselines:
            changes |= NO_BALANCING
        settings[option] = Settings.checked(own | changes)
    if (first := settings[options[0]]).source:
        raise PolytaskError(
            f"{'init' if first.init else 'strategy.source'} fixes the model, so there is nothing to compare. Remove it."
        )
    return {option: settings[option] for option in options}


def _values(option: str, given: Assignments, location: ConfigLocation) -> dict[str, Any]:
    values = values_of(config_for({"model": [option]} | given, location))
    if "name" not in values["model"]:
        raise PolytaskError(
            f"model={option} does not say which model it is. Add a line such as `name: ple` to its file."
        )
    return values


def _model_keys(name: str) -> set[str]:
    return {"name", *LEARNERS.fields(name), *LEARNERS.common(name).model_fields}
