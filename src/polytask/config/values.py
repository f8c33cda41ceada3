"""Composes a config with Hydra, and turns it into plain values. Nothing here imports the code for tables."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from polytask.config.app import BUILT_IN, OWN_KEYS, ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import (
    GROUPS,
    Assignments,
    first_values,
    is_hydra_key,
    key_of,
    nested,
    root_of,
    text_of,
)
from polytask.config.groups import add_options_without_files, group_overrides, search_path_override
from polytask.config.names import as_typed
from polytask.config.overrides import render, unpacked
from polytask.config.sweepers import without_search
from polytask.core.registry import Registry, import_plugins
from polytask.core.settings import as_list
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS
from polytask.training.loggers import LOGGERS
from polytask.training.optimizers import OPTIMIZERS
from polytask.training.schedulers import SCHEDULERS
from polytask.training.targets import TARGET

TARGET_GROUPS: dict[str, Registry[Any]] = {"optimizer": OPTIMIZERS, "scheduler": SCHEDULERS, "logger": LOGGERS}
REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\w+)\s*[.,}\[]")  # the `a` of ${a.b}


def values_for(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns Python settings for a network, such as `model="mmoe"`, merged over the defaults and not yet checked."""
    overrides = overrides_for(nested(settings), BUILT_IN, (MODELS, WEIGHTINGS, GRADIENTS, *TARGET_GROUPS.values()))
    return values_of(without_search(composed(overrides)))


def overrides_for(assignments: Assignments, location: ConfigLocation, registries: Iterable[Registry[Any]]) -> list[str]:
    """Returns the Hydra overrides, and imports the plugins."""
    import_plugins(text_of(name) for value in assignments.get("plugins", ()) for name in as_list(value))
    add_options_without_files(registries)
    choices = group_overrides(assignments, location)
    roots = _top_level_keys(assignments, location) if "${" in repr(assignments) else set()

    overrides = search_path_override(assignments)
    for key, values in assignments.items():
        if key in choices:
            overrides.append(choices[key])
        elif key != "hydra.searchpath":
            prefix = "" if key.startswith("~") or is_hydra_key(key) else "++"
            rendered = ",".join(render(as_typed(key, value, roots)) for value in values)
            overrides.append(f"{prefix}{key}={rendered}" if values else key)
    return overrides


def _top_level_keys(assignments: Assignments, location: ConfigLocation) -> set[str]:
    """Those that an interpolation can start with, the keys of the user's own config files among them."""
    choices = group_overrides(first_values(assignments), location)
    config = composed([*search_path_override(assignments), *choices.values()], location)
    return {*map(str, config), *map(root_of, assignments)}


def composed(overrides: Sequence[str], location: ConfigLocation = BUILT_IN) -> DictConfig:
    """The config with its `hydra` node. A group that has a `_target_` has none of the keys of our own option."""
    with hydra_app(location) as app, config_errors(ValueError):
        config = app.compose_config(location.name, list(overrides), RunMode.RUN, from_shell=False)
        if groups := groups_with_stray_keys(config, config.hydra.runtime.choices):
            kept = [text for text in overrides if key_of(text) not in groups]
            deletions = [f"~{group}" for group in groups]
            config = app.compose_config(location.name, [*deletions, *kept], RunMode.RUN, from_shell=False)
    return config


def groups_with_stray_keys(config: DictConfig, choices: Mapping[str, Any]) -> list[str]:
    """Those in which a `_target_` was merged over one of our options, such as the default optimiser."""
    raw: Any = OmegaConf.to_container(config)
    has_target = (group for group in TARGET_GROUPS if isinstance(raw.get(group), dict) and TARGET in raw[group])
    return [group for group in has_target if choices.get(group) in TARGET_GROUPS[group].names()]


def overrides_of(hydra_node: Any) -> list[str]:
    """Those that a config was composed with."""
    overrides: Any = OmegaConf.to_container(hydra_node.overrides)
    return [*overrides["hydra"], *overrides["task"]]


def values_of(config: DictConfig) -> dict[str, Any]:
    """The settings, resolved and not yet checked. Imports the plugins, which an experiment may have named."""
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    with config_errors(), _as_job(config, is_needed="${hydra:" in repr(settings)):
        values = unpacked(OmegaConf.to_container(settings, resolve=True))
    import_plugins(map(str, as_list(values.get("plugins"))))
    own_keys = values.keys() - OWN_KEYS - {*GROUPS}
    variables = own_keys & _referenced_keys(config) if own_keys else set()
    return {key: value for key, value in values.items() if key not in variables}


def _referenced_keys(config: DictConfig) -> set[str]:
    """The top-level keys that an interpolation refers to. A key of the user's own that none does is a mistake.

    Options that were not chosen count too, so that `model=ple` can replace the one that used an experiment's key.
    """
    hydra = config.hydra if "hydra" in config else HydraConfig.get()
    texts = [repr(config), repr(hydra)]
    for source in hydra.runtime.config_sources:
        if source.schema == "file":
            texts += [path.read_text("utf-8", "replace") for path in Path(source.path).glob("*/*.yaml")]
    return set(REFERENCE.findall("\n".join(texts)))


@contextmanager
def _as_job(config: DictConfig, is_needed: bool) -> Iterator[None]:
    """Lets ${hydra:runtime.output_dir} and the like resolve before Hydra has started a job."""
    outer = HydraConfig.instance().cfg
    if is_needed and outer is None:
        output_dir = Path(config.hydra.run.dir).expanduser().absolute()
        job = copy.deepcopy(config)
        job.hydra.runtime.output_dir = str(output_dir)
        job.hydra.job.num = 0
        job.hydra.job.id = "0"
        HydraConfig.instance().set_config(job)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer
