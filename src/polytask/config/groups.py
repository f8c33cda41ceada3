"""Choosing options of config groups, ours and the user's: `model=ple`, `experiment=mine`, `callbacks=[a,b]`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode

from polytask.config.app import OWN_KEYS, ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import GROUPS, Assignments, first_values, text_of
from polytask.config.overrides import Typed, render
from polytask.core.errors import PolytaskError, suggest
from polytask.core.presets import CONF
from polytask.core.registry import Registry
from polytask.core.settings import as_list

IN_OUR_DEFAULTS = (*GROUPS, "hydra/launcher", "hydra/sweeper")
NULL = (None, Typed("null"))


def search_path_override(assignments: Assignments) -> list[str]:
    return [f"hydra.searchpath={render(as_list(value))}" for value in assignments.get("hydra.searchpath", [])[-1:]]


def group_overrides(assignments: Assignments, location: ConfigLocation) -> dict[str, str]:
    """For each key that chooses an option, its Hydra override. An option that does not exist is refused."""
    search_path = search_path_override(assignments)
    has_our_defaults = (location.primary_dir, location.name) == (CONF, "config")
    with_search_path = None if has_our_defaults else location.name  # ours has none, and takes long to read
    with hydra_app(location) as app, config_errors(ValueError):

        def listed(group: str, kind: ObjectType) -> list[str]:
            return app.config_loader.get_group_options(group, kind, with_search_path, search_path)

        groups = {*listed("", ObjectType.GROUP)} - OWN_KEYS | {*GROUPS}
        chosen = {key: values for key, values in assignments.items() if _chooses_option(key, values, groups)}
        for key, values in chosen.items():
            _require_options(key.partition("@")[0], values, listed)

        certain = [key for key in chosen if has_our_defaults and key in IN_OUR_DEFAULTS]
        first, one_run, overrides = first_values(chosen), list(search_path), {}
        for key in dict.fromkeys([*certain, *chosen]):  # ours first, since an experiment may bring in other groups
            is_new = key in first and key not in certain and _lacks(app, location, one_run, _override(key, first[key]))
            overrides[key] = _override(key, chosen[key], is_new)
            if key in first:
                one_run.append(_override(key, first[key], is_new))
    return overrides


def add_options_without_files(registries: Iterable[Registry[Any]]) -> None:
    """A component that has no YAML file, such as a plugin's, gets an option that holds just its name."""
    for registry in registries:
        group = registry.kind
        for name in registry.names():
            if not (CONF / group / f"{name}.yaml").exists():
                ConfigStore.instance().store(name=name, group=group, node={"name": name})


def _chooses_option(key: str, values: Sequence[Any], groups: set[str]) -> bool:
    is_group = key.partition("@")[0] in groups or ("/" in key and not key.startswith("~"))
    return is_group and not any(isinstance(value, Mapping) for value in values)


def _require_options(group: str, values: Sequence[Any], listed: Callable[[str, ObjectType], list[str]]) -> None:
    for option in (item for value in values if value not in NULL for item in as_list(value)):
        if isinstance(option, Mapping):
            raise PolytaskError(f"A list for {group} holds names of options. Give an entry as {group}.my_name={{...}}.")
        name = text_of(option)
        subfolder, _, stem = name.removesuffix(".yaml").rpartition("/")
        options = listed(f"{group}/{subfolder}".rstrip("/"), ObjectType.CONFIG)
        if stem not in options and not name.startswith(("glob(", "choice(")):
            hint = " For one of your own, add --config-dir DIR." if group in ("experiment", "callbacks") else ""
            raise PolytaskError(f"Unknown {group} {name!r}. {suggest(stem, options)}{hint}")


def _override(key: str, values: Sequence[Any], is_new: bool = False) -> str:
    if len(values) == 1 and values[0] in NULL:
        return f"~{key}"
    texts = (render(value) if isinstance(value, list | tuple) else _option_text(value) for value in values)
    return f"{'+' if is_new else ''}{key}={','.join(texts)}"


def _option_text(value: Any) -> str:
    """Quoted only if Hydra would not read it as text, since a sweep's table shows it."""
    text = text_of(value)
    return text if text.isascii() and " " not in text and not text.isdigit() else render(text)


def _lacks(app: Hydra, location: ConfigLocation, earlier: Sequence[str], override: str) -> bool:
    """Whether the defaults list lacks the override's group, so that Hydra wants a + before it."""
    try:
        app.config_loader.compute_defaults_list(location.name, [*earlier, override], RunMode.MULTIRUN)
    except ConfigCompositionException as error:
        return str(error).startswith("Could not override")
    return False
