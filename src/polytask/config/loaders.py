"""Checks the settings of a run on a user's own loaders, and builds the objects that their `_target_`s name."""

from collections.abc import Mapping
from typing import Any

from polytask.core.errors import PolytaskError, listing
from polytask.core.seeds import all_seeded
from polytask.learners.base import first_given
from polytask.learners.registry import LEARNERS
from polytask.learners.settings import RunSettings
from polytask.loaders.own_modules import copied
from polytask.loaders.tasks import OWN, stated_tasks
from polytask.nn import MODELS
from polytask.strategies import STRATEGIES, Traits
from polytask.training.targets import TARGET, build_target, checked_target

OBJECTS = ("loaders", "backbone", "tasks")  # what Python may give in place of the `_target_`s


class FreshObjects(dict[str, Any]):
    """Holds `OBJECTS` of which each run takes a copy, so that none starts where another has ended."""


def checked_loaders(data: dict[str, Any]) -> dict[str, Any]:
    """Checks the settings under `data.`. It imports nothing."""
    if TARGET in data:
        checked_target("data", data)
    elif unknown := data.keys() - {"name", "tasks"}:
        raise PolytaskError(f"data.{min(unknown)} is not a setting of loaders that are built already. Remove it.")
    if not data.get("tasks"):
        raise PolytaskError(
            "A run on loaders needs its tasks: data.tasks=[{name: digit, kind: multiclass, classes: 10}]."
        )
    stated_tasks(_with_targets(data["tasks"], "data.tasks", lambda key, value: checked_target(key, value) and OWN))
    return data


def check_run_on_loaders(settings: RunSettings) -> None:
    """Refuses what only a table has."""
    name, strategy = settings.model["name"], settings.strategy["name"]
    if name not in MODELS.names():
        raise PolytaskError(f"model={name} is for tables. On a backbone, choose one of: {listing(MODELS.names())}.")
    if not Traits.of(strategy).takes_loaders:
        usable = [other for other in STRATEGIES.names() if Traits.of(other).takes_loaders]
        raise PolytaskError(f"strategy={strategy} reads a table's rows. On loaders, choose one of: {listing(usable)}.")
    of_tables = ("folds", "refit", "calibrate", "tune_thresholds", "importance", "combine")
    if key := first_given({key: getattr(settings, key) for key in of_tables}):
        raise PolytaskError(f"{key} is for tables, and this run is on loaders. Remove it.")
    if settings.source:
        raise PolytaskError(
            f"{'init' if settings.init else 'strategy.source'} is for tables. To start from a trained backbone, let "
            "polytask.load(folder, backbone=net) give it its weights, and train that."
        )
    if settings.compile:
        raise PolytaskError("compile=true is for tables. Compile your backbone itself, with backbone.compile().")
    if settings.backbone is not None:
        checked_target("backbone", settings.backbone)
    LEARNERS.build(settings.model).check(settings)


def objects_of(settings: RunSettings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `OBJECTS`: those that Python has `given`, and else what the settings name, built from the seed."""
    data = {key: value for key, value in settings.data.items() if key != "tasks"}
    if "loaders" not in given and TARGET not in data:
        raise PolytaskError(
            "This run needs loaders. Name what builds them, as in data._target_=mine.Data, or pass them to polytask.fit."
        )
    if "backbone" not in given and not settings.backbone:
        raise PolytaskError(
            "This run needs a backbone. Name it, as in backbone._target_=mine.Net, or pass it to polytask.fit."
        )
    objects = dict(given)
    if isinstance(given, FreshObjects):  # copied together, since a head may share weights with the backbone
        objects |= copied({name: value for name, value in given.items() if name != "loaders"})
    if "loaders" not in given:
        with all_seeded("data"):  # a random split must be the same under every seed
            objects["loaders"] = build_target("data", data, object)
    if "backbone" not in given:
        with all_seeded(settings.seed, "backbone"):
            objects["backbone"] = build_target("backbone", settings.backbone or {}, object)
    if "tasks" not in given:
        with all_seeded(settings.seed, "heads"):
            objects["tasks"] = _with_targets(settings.data["tasks"], "data.tasks", _built)
    return objects


def _built(key: str, settings: Mapping[str, Any]) -> Any:
    return build_target(key, settings, object, is_called=not settings.get("_partial_"))


def _with_targets(value: Any, key: str, replace: Any) -> Any:
    """Puts `replace(key, entry)` in place of each entry that has a `_target_`."""
    if isinstance(value, Mapping):
        if TARGET in value:
            return replace(key, value)
        return {name: _with_targets(inner, f"{key}.{name}", replace) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_targets(inner, f"{key}.{index}", replace) for index, inner in enumerate(value)]
    return value
