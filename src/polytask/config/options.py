"""Turns choices of options, such as `model=ple`, `experiment=mine` or `callbacks=[a,b]`, into Hydra overrides."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode

from polytask.config.app import OWN_KEYS, ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import CONFIG_GROUPS, Assignments, first_values
from polytask.config.overrides import Name, is_function, render
from polytask.core.errors import PolytaskError, suggest
from polytask.core.presets import CONF
from polytask.core.registry import Registry
from polytask.core.settings import as_list

IN_OUR_DEFAULTS = (*CONFIG_GROUPS, "hydra/launcher", "hydra/sweeper")
NULL = (None, "null")


def add_options_without_files(registries: Iterable[Registry[Any]]) -> None:
    """Gives each component that has no YAML file, such as a plugin's, an option that holds just its name."""
    for registry in registries:
        for name in registry.names():
            if not (CONF / registry.kind / f"{name}.yaml").exists():
                ConfigStore.instance().store(name=name, group=registry.kind, node={"name": name})


def search_path_override(assignments: Assignments) -> list[str]:
    return [f"hydra.searchpath={render(as_list(value))}" for value in assignments.get("hydra.searchpath", [])[-1:]]


def option_overrides(assignments: Assignments, location: ConfigLocation) -> dict[str, str]:
    """Returns the override of each key that chooses an option, and refuses an option that does not exist."""
    search_path = search_path_override(assignments)
    has_our_defaults = (location.primary_dir, location.name) == (CONF, "config")
    primary = None if has_our_defaults else location.name  # ours sets no search path, and takes long to read
    with hydra_app(location) as app, config_errors(ValueError):
        listed = partial(app.config_loader.get_group_options, config_name=primary, overrides=search_path)
        config_groups = {*listed("", ObjectType.GROUP)} - OWN_KEYS | {*CONFIG_GROUPS}
        chosen = {key: values for key, values in assignments.items() if _chooses_option(key, values, config_groups)}
        for key, values in chosen.items():
            _require_options(key.partition("@")[0], values, listed)

        # Ours come first, since an experiment may add other config groups to the defaults list.
        ours = [key for key in chosen if has_our_defaults and key in IN_OUR_DEFAULTS]
        fits = partial(_fits_defaults_list, app.config_loader, location.name)
        one_run = list(search_path)
        overrides = {key: _override(key, chosen[key]) for key in [*ours, *chosen]}
        for key, values in first_values({key: chosen[key] for key in overrides}).items():
            override = _override(key, values)
            needs_plus = key not in ours and not fits([*one_run, override]) and fits([*one_run, f"+{override}"])
            overrides[key] = "+" * needs_plus + overrides[key]
            one_run.append("+" * needs_plus + override)
    return overrides


def _chooses_option(key: str, values: Sequence[Any], config_groups: set[str]) -> bool:
    is_config_group = key.partition("@")[0] in config_groups or ("/" in key and not key.startswith("~"))
    return is_config_group and not any(isinstance(value, Mapping) for value in values)


def _require_options(config_group: str, values: Sequence[Any], listed: Callable[[str], list[str]]) -> None:
    options = [option for value in values if value not in NULL for option in as_list(value)]
    if any(isinstance(option, Mapping) for option in options):
        raise PolytaskError(
            f"A list for {config_group} holds names of options. Give an entry as {config_group}.my_name={{...}}."
        )
    for name in map(str, options):
        subfolder, _, stem = name.removesuffix(".yaml").rpartition("/")
        known = listed(f"{config_group}/{subfolder}".rstrip("/"))
        if stem not in known and not name.startswith(("glob(", "choice(")):
            hint = " For one of your own, add --config-dir DIR." if config_group in ("experiment", "callbacks") else ""
            raise PolytaskError(f"Unknown {config_group} {name!r}. {suggest(stem, known)}{hint}")


def _override(key: str, values: Sequence[Any]) -> str:
    if len(values) == 1 and values[0] in NULL:
        return f"~{key}"
    options = (value if isinstance(value, list | tuple) or is_function(value) else Name(value) for value in values)
    return f"{key}={','.join(map(render, options))}"


def _fits_defaults_list(loader: ConfigLoader, config_name: str, overrides: list[str]) -> bool:
    try:
        loader.compute_defaults_list(config_name, overrides, RunMode.MULTIRUN)
    except ConfigCompositionException:
        return False
    return True
