"""Composes a config with Hydra, and turns it into plain values. Nothing here imports the code for tables."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from polytask.config.app import BUILT_IN, OWN_KEYS, ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import (
    CONFIG_GROUPS,
    Assignments,
    first_values,
    is_hydra_key,
    key_of,
    nested,
    root_of,
)
from polytask.config.names import as_typed
from polytask.config.options import add_options_without_files, option_overrides, search_path_override
from polytask.config.overrides import map_leaves, render, unpacked
from polytask.config.sweepers import without_search
from polytask.core.presets import CONF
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
    import_plugins(str(name) for value in assignments.get("plugins", ()) for name in as_list(value))
    add_options_without_files(registries)
    choices = option_overrides(assignments, location)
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
    """Returns the keys that an interpolation can start with, including those of the user's own config files."""
    choices = option_overrides(first_values(assignments), location)
    config = composed([*search_path_override(assignments), *choices.values()], location)
    return {*map(str, config), *map(root_of, assignments)}


def composed(overrides: Sequence[str], location: ConfigLocation = BUILT_IN) -> DictConfig:
    """Returns the config with its `hydra` node."""
    with hydra_app(location):
        return composed_in_app(location.name, overrides)


def composed_in_app(config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Composes within a running application. A `_target_` replaces our option, where Hydra would merge the two."""
    with config_errors(ValueError):
        config = compose(config_name, list(overrides), return_hydra_config=True)
        if merged := merged_targets(config, config.hydra.runtime.choices):
            deletions = [f"~{config_group}" for config_group in merged]
            kept = [text for text in overrides if key_of(text) not in merged]
            config = compose(config_name, [*deletions, *kept], return_hydra_config=True)
    return config


def merged_targets(config: DictConfig, choices: Mapping[str, Any]) -> list[str]:
    """Returns the config groups in which a `_target_` was merged over one of our options, such as `adamw`."""
    raw: Any = OmegaConf.to_container(config)
    ours = {key: registry.names() for key, registry in TARGET_GROUPS.items()}
    ours["data"] = [path.stem for path in (CONF / "data").glob("*.yaml")]
    return [key for key in ours if _has_target(raw.get(key)) and choices.get(key) in ours[key]]


def _has_target(value: Any) -> bool:
    return isinstance(value, dict) and TARGET in value


def overrides_of(hydra_node: Any) -> list[str]:
    """Returns the overrides that a config was composed with."""
    overrides: Any = OmegaConf.to_container(hydra_node.overrides)
    return [*overrides["hydra"], *overrides["task"]]


def values_of(config: DictConfig) -> dict[str, Any]:
    """Returns the settings, resolved and not yet checked. Imports the plugins, which an experiment may have named."""
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    needs_job = "${hydra:" in repr(settings) and not HydraConfig.initialized()
    with config_errors(), as_job(config, output_folder(config, "run")) if needs_job else nullcontext():
        values = map_leaves(unpacked, OmegaConf.to_container(settings, resolve=True))
    import_plugins(map(str, as_list(values.get("plugins"))))
    own_keys = (
        values.keys() - OWN_KEYS - {*CONFIG_GROUPS} - ({"backbone"} if _has_target(values.get("backbone")) else set())
    )
    variables = own_keys & _referenced_keys(config) if own_keys else set()
    return {key: value for key, value in values.items() if key not in variables}


def _referenced_keys(config: DictConfig) -> set[str]:
    """Returns the top-level keys that interpolations refer to. Any other key of the user's own is a mistake.

    Options that were not chosen count too, so that `model=ple` can replace the one that used an experiment's key.
    """
    hydra = config.hydra if "hydra" in config else HydraConfig.get()
    texts = [repr(config), repr(hydra)]
    for source in hydra.runtime.config_sources:
        if source.schema == "file":
            texts += [path.read_text("utf-8", "replace") for path in Path(source.path).glob("*/*.yaml")]
    return set(REFERENCE.findall("\n".join(texts)))


def output_folder(config: DictConfig, kind: str) -> Path:
    """Resolves `hydra.run.dir` or `hydra.sweep.dir`."""
    with config_errors():
        return Path(config.hydra[kind].dir).expanduser().absolute()


@contextmanager
def as_job(config: DictConfig, folder: Path) -> Iterator[None]:
    """Lets ${hydra:runtime.output_dir} and its like resolve as if Hydra had started a job in the folder."""
    outer = HydraConfig.instance().cfg
    job = copy.deepcopy(config)
    job.hydra.runtime.output_dir = str(folder)
    job.hydra.job.num = 0
    job.hydra.job.id = "0"
    HydraConfig.instance().set_config(job)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer
