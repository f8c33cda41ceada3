"""Holds what a user asked for, on a command line, in a YAML file or from Python, as one flat mapping."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from polytask.config.overrides import alternatives, is_function
from polytask.core.errors import PolytaskError
from polytask.training.targets import TARGET

COMPONENT_GROUPS = (
    "data",
    "encoder",
    "model",
    "weighting",
    "gradients",
    "strategy",
    "optimizer",
    "scheduler",
    "logger",
)
CONFIG_GROUPS = (*COMPONENT_GROUPS, "callbacks", "trainer", "experiment", "search")
KEY = re.compile(r"(~|\+{0,2})[A-Za-z_][\w./@-]*", re.ASCII)

# Each key's values: several in a sweep. A key that starts with ~ is to be deleted, and may have none.
Assignments = dict[str, list[Any]]


def typed(arguments: Sequence[str]) -> Assignments:
    """Reads the `key=value` and `~key` words of a command line."""
    assignments: Assignments = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not KEY.fullmatch(key) or not (equals or key.startswith("~")):
            raise PolytaskError(
                f"Cannot read {argument!r}: settings look like model=ple. Quote one that has spaces, and keep "
                "column names in values: 'weighting.eta={my task: 2}'."
            )
        key, values = _without_plus(key), alternatives(text) if equals else []
        is_one_mapping = key in CONFIG_GROUPS and len(values) == 1 and isinstance(values[0], Mapping)
        assignments |= nested({key: values[0]}) if is_one_mapping else {key: values}
    return assignments


def nested(settings: Mapping[str, Any], prefix: str = "") -> Assignments:
    """Flattens a file's or `fit`'s settings. A config group is an option's name, or a mapping that may have `name`."""
    assignments: Assignments = {}
    for key, value in settings.items():
        key = _without_plus(f"{prefix}{key}")
        if key in CONFIG_GROUPS and isinstance(value, Mapping):
            inner = dict(value)
            if "name" in inner and TARGET not in inner and key != "callbacks":
                assignments[key] = [inner.pop("name")]
            assignments |= nested(inner, f"{key}.")
        elif is_hydra_key(key) and isinstance(value, Mapping):
            assignments |= nested(value, f"{key}.")
        else:
            assignments[key] = [] if key.startswith("~") and value is None else [value]
    return assignments


def _without_plus(key: str) -> str:
    """Drops a +, except under `hydra.`, where only the user can tell a new key from a misspelt one."""
    bare = key.lstrip("+")
    always_exists = bare in ("hydra.run.dir", "hydra.sweep.dir", "hydra.searchpath")
    return f"++{bare}" if bare != key and bare.startswith("hydra.") and not always_exists else bare


def key_of(override: str) -> str:
    """Returns `model.dropout` for `++model.dropout=0.1`."""
    return override.partition("=")[0].lstrip("+")


def root_of(key: str) -> str:
    """Returns `model` for `~model.dropout`, and `hydra` for `hydra/launcher`."""
    return re.split(r"[./@]", key.lstrip("+~"))[0]


def is_hydra_key(key: str) -> bool:
    return root_of(key) == "hydra"


def path_text(values: Sequence[Any]) -> str:
    """Joins a path again, whose commas were taken for those of a sweep."""
    return ",".join(map(str, values))


def choice_of(assignments: Assignments, config_group: str) -> list[str]:
    """Returns the `_target_`s, or else the options, that are chosen for a config group. There may be none."""
    return [str(value) for value in assignments.get(f"{config_group}.{TARGET}") or assignments.get(config_group, [])]


def first_values(assignments: Assignments) -> Assignments:
    """Returns the first run of a sweep, without the keys that a function such as range(3) sweeps."""
    return {key: values[:1] for key, values in assignments.items() if not any(map(is_function, values))}
