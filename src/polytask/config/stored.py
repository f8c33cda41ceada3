"""Reads the settings in a run.json or plan.json, which may be someone else's, and imports nothing that they name.

Plugins are taken from the user alone, and a stored `_target_` is used only if the user names it again.
"""

import copy
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from polytask.config.assignments import CONFIG_GROUPS, Assignments, choice_of, nested
from polytask.config.overrides import Name, map_leaves, render
from polytask.config.settings import COMPONENTS, Settings
from polytask.core.errors import PolytaskError
from polytask.core.files import damaged
from polytask.core.settings import as_list
from polytask.store.files import read_stored
from polytask.training.targets import TARGET

Key = tuple[str, ...]


def read_run_json(path: Path) -> dict[str, Any]:
    record = read_stored(path)
    if lacking := {"id", "status", "settings", "fingerprint"} - record.keys():
        raise damaged(path, KeyError(min(lacking)))
    settings = record["settings"]
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(config_group, {}), dict) for config_group in CONFIG_GROUPS
    ):
        raise damaged(path, TypeError("its settings are not mappings"))
    return record


def leaves(values: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def importing_values(values: Mapping[str, Any], prefix: Key = (), depth: int = 0) -> dict[Key, Any]:
    """Returns the values that could import something. `depth` counts the `_target_` entries around `values`.

    They are every `_target_`; an entry's arguments that hold an interpolation; and all arguments of an entry within
    an entry, since that may be a function such as `hydra.utils.get_class`, which imports its argument.
    """
    depth += TARGET in values
    found: dict[Key, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value and TARGET not in key:
            found |= importing_values(value, (*prefix, key), depth)
        elif TARGET in key or depth > 1 or _holds_target(value) or (depth and "${" in json.dumps(value)):
            found[*prefix, key] = value
    return found


def _holds_target(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(TARGET in key or _holds_target(inner) for key, inner in value.items())
    return isinstance(value, list) and any(map(_holds_target, value))


def require_named(stored: Mapping[str, Any], named: Mapping[str, Any], source: Path) -> None:
    """Refuses the stored values that could import something, unless the user's own settings repeat them."""
    confirmed = importing_values(named).items()
    if missing := {key: value for key, value in importing_values(stored).items() if (key, value) not in confirmed}:
        raise PolytaskError(
            f"{source} names code to import, and polytask imports only what you name. If you trust it, add "
            f"{shlex.join(as_words(missing))} or the experiment or config file that sets it."
        )


def as_words(values: Mapping[Key, Any]) -> list[str]:
    """Writes values as they are typed on a command line."""
    return [f"{'.'.join(key)}={render(value)}" for key, value in values.items()]


def replaced_components(stored: Mapping[str, Any], given: Assignments, named: Mapping[str, Any]) -> list[str]:
    """Returns the config groups for which the user chose another component than the stored one."""
    replaced = []
    for config_group in COMPONENTS:
        before, choice = stored.get(config_group, {}), choice_of(given, config_group)
        if TARGET in before:
            is_same = len(choice) == 1 and named.get(config_group, {}).get(TARGET) == before[TARGET]
        else:
            is_same = choice == [before.get("name")]
        if choice and not is_same:
            replaced.append(config_group)
    return replaced


def trusted_settings(stored: Mapping[str, Any], given: Assignments, named: Mapping[str, Any], source: Path) -> Settings:
    """Checks the stored settings, with the user's plugins and without what the user replaced or deleted.

    `given` is what the user typed, and `named` the config that it composes to.
    """
    values = copy.deepcopy(dict(stored)) | {"plugins": named.get("plugins", [])}
    for config_group in replaced_components(stored, given, named):
        values[config_group] = named.get(config_group)
    for key in given:
        if key.startswith("~"):
            delete(values, key.removeprefix("~"))
    require_named(values, named, source)
    try:
        return Settings.checked(values)
    except PolytaskError as error:
        lacking = [str(name) for name in as_list(stored.get("plugins")) if name not in as_list(values["plugins"])]
        if lacking:
            raise PolytaskError(f"{error} The run had plugins=[{','.join(lacking)}]: repeat that.") from None
        raise


def delete(values: Any, dotted_key: str) -> None:
    """Deletes a key from nested dicts, if it is there."""
    key, _, rest = dotted_key.partition(".")
    if not rest:
        values.pop(key, None)
    elif isinstance(values.get(key), dict):
        delete(values[key], rest)


def as_assignments(settings: Settings, source: Path) -> Assignments:
    """Returns stored settings for Hydra to compose. Their text stays text, whatever it looks like."""
    values = settings.model_dump(mode="json", exclude={"plugins": True, "data": {"rules"}})
    for config_group in filter(values.__contains__, CONFIG_GROUPS):
        if odd := [key for key in values[config_group] if not re.fullmatch(r"[\w-]+", key, re.ASCII)]:
            raise damaged(source, KeyError(f"{config_group}.{odd[0]}"))
    return nested(map_leaves(lambda value: Name(value) if isinstance(value, str) else value, values))
