"""From what a user asked for to checked settings: assignments, Hydra overrides, a composed config, `Settings`."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from polytask.config.app import BUILT_IN, ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import (
    Assignments,
    first_values,
    is_hydra_key,
    key_of,
    nested,
    path_text,
    root_of,
    text_of,
    typed,
)
from polytask.config.files import read_config_file
from polytask.config.groups import group_overrides, search_path_override
from polytask.config.names import as_typed
from polytask.config.overrides import render, unpacked
from polytask.config.settings import COMPONENTS, Settings
from polytask.config.stored import as_assignments, read_run_json, replaced_groups, trusted_settings
from polytask.config.unused import without_unused
from polytask.core.errors import PolytaskError
from polytask.core.registry import import_plugins
from polytask.core.settings import as_list
from polytask.training.targets import TARGET

__all__ = ["as_overrides", "composed", "nested", "settings_of", "typed", "values_of", "with_file"]

TARGET_GROUPS = ("optimizer", "scheduler", "logger")  # in which a `_target_` takes the place of `name`
REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\w+)\s*[.,}\[]")  # the `a` of ${a.b}


def with_file(assignments: Assignments, location: ConfigLocation = BUILT_IN) -> Assignments:
    """The assignments over those of their `config=` file, which is YAML or a run's run.json."""
    given = dict(assignments)
    if "config" not in given:
        return given
    path = Path(path_text(given.pop("config"))).expanduser()
    if path.name == "run.json" or (path / "run.json").exists():
        from_file = _repeated_run(path / "run.json" if path.is_dir() else path, given, location)
        given = {key: values for key, values in given.items() if not key.startswith("~") or is_hydra_key(key)}
    else:
        from_file = read_config_file(path, given)
    return {key: values for key, values in from_file.items() if key not in given} | given


def _repeated_run(path: Path, given: Assignments, location: ConfigLocation) -> Assignments:
    if not path.exists():
        raise PolytaskError(f"There is no run in {path.parent}. Name the run folder that training printed.")
    stored = read_run_json(path)["settings"]
    named = named_values(given, location)
    repeated = as_assignments(without_unused(trusted_settings(stored, given, named, path)), path)
    replaced = replaced_groups(stored, given, named)
    return {key: values for key, values in repeated.items() if root_of(key) not in replaced}


def named_values(given: Assignments, location: ConfigLocation) -> dict[str, Any]:
    """What the user's own words compose to, without the deletions, which are meant for stored settings."""
    one_run = {key: values for key, values in first_values(given).items() if not key.startswith("~")}
    return values_of(composed(as_overrides(one_run, location), location))


def as_overrides(assignments: Assignments, location: ConfigLocation = BUILT_IN) -> list[str]:
    """Hydra overrides, with a `config=` file's settings under the others. Imports the plugins."""
    assignments = with_file(assignments, location)
    import_plugins(text_of(name) for value in assignments.get("plugins", ()) for name in as_list(value))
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
    return [group for group in has_target if choices.get(group) in COMPONENTS[group].names()]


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
    own_keys = values.keys() - Settings.model_fields.keys()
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


def settings_of(config: DictConfig) -> Settings:
    return Settings.checked(values_of(config))
