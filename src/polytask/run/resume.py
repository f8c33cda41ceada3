"""Reads the stored settings for `resume=RUN_DIR`, with the few changes that may be made to them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.config.app import BUILT_IN, ConfigLocation
from polytask.config.assignments import Assignments, choice_of, is_hydra_key
from polytask.config.composing import named_values, with_file
from polytask.config.settings import COMPONENTS, Settings
from polytask.config.stored import Key, as_words, importing_values, leaves, trusted_settings
from polytask.core.errors import PolytaskError, listing
from polytask.run.folder import read_record
from polytask.training.targets import TARGET

# Where a run trains and reports, which leaves its result as it is.
ENVIRONMENT_KEYS = (
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.strategy"),
    *("trainer.enable_progress_bar", "logger", "plugins"),
)
MAY_CHANGE = ("trainer.max_epochs", *ENVIRONMENT_KEYS)


def resumed_settings(folder: Path, assignments: Assignments, location: ConfigLocation = BUILT_IN) -> Settings:
    """Returns the stored settings with the user's changes.

    Stored values never pass through Hydra, and what they name is not imported unless the user names it too.
    """
    stored = read_record(folder)["settings"]
    given = with_file(assignments, location)
    if several := [key for key, values in given.items() if len(values) > 1 and not is_hydra_key(key)]:
        raise PolytaskError(f"resume= continues one run, so {several[0]} takes one value.")
    if any(value is not None for value in given.get("search", ())):
        raise PolytaskError(
            "resume= continues one run. To continue a search, repeat its command with hydra.sweep.dir=DIR."
        )
    given = {key: values for key, values in given.items() if not is_hydra_key(key) or key == "hydra.searchpath"}
    given["hydra.run.dir"] = [folder.absolute()]

    before = trusted_settings(stored, given, named_values(given, location), folder / "run.json")
    settings = Settings.checked(_with_changes(before.model_dump(mode="json"), given, location))
    if changes := differences(stored, settings):
        raise PolytaskError(
            f"Cannot resume {folder} with other settings: {changes}. "
            "Only the epoch limit, the devices and the logger may differ."
        )
    return settings


def _with_changes(values: dict[str, Any], given: Assignments, location: ConfigLocation) -> dict[str, Any]:
    """Applies each key that was typed, or that an experiment or an option's file moves off its default."""
    components = {config_group: values[config_group] for config_group in COMPONENTS}
    options = {key: [stored["name"]] for key, stored in components.items() if TARGET not in stored}
    defaults = dict(leaves(named_values(options, BUILT_IN)))
    unchosen = {config_group: option for config_group, option in options.items() if not choice_of(given, config_group)}
    asked = named_values(unchosen | given, location)
    others = [key for key, stored in components.items() if _component(asked[key]) != _component(stored)]

    for key, value in leaves(asked):
        prefixes = (".".join(key[:end]) for end in range(min(2, len(key)), len(key) + 1))
        is_typed = any(prefix in given for prefix in prefixes)
        if key[0] not in others and (is_typed or value != defaults.get(key)):
            _set(values, key, value)
    return values | {config_group: asked[config_group] for config_group in others}


def _component(settings: Mapping[str, Any]) -> Any:
    return settings.get(TARGET) or settings.get("name")


def _set(values: dict[str, Any], key: Key, value: Any) -> None:
    for part in key[:-1]:
        if not isinstance(values.get(part), dict):
            values[part] = {}
        values = values[part]
    values[key[-1]] = value


def differences(stored: Mapping[str, Any], settings: Settings, may_change: tuple[str, ...] = MAY_CHANGE) -> str:
    """Says in words how `settings` differ from stored ones. It is empty if they do not."""
    current = settings.model_dump(mode="json")
    usable = {**stored, "logger": current["logger"]}  # the stored one may be that of a plugin that is not imported
    before = dict(leaves(Settings.checked(usable).model_dump(mode="json")))  # with the defaults of newer settings
    now = dict(leaves(current))
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    changed = [key for key in changed if not ".".join(key).startswith(may_change)]
    # Where another component was chosen, its name is all there is to say.
    choices = [key for key in changed if key[1:] in (("name",), (TARGET,))]
    keys = [key for key in changed if key in choices or all(key[0] != choice[0] for choice in choices)]
    return listing(
        f"{'.'.join(key).removesuffix('.name')} was {before.get(key)!r}, not {now.get(key)!r}" for key in keys
    )


def resume_command(folder: Path, settings: Settings, command: str = "train") -> str:
    """Returns the command that goes on with a run, which names its plugins and `_target_`s again."""
    plugins = [f"plugins=[{','.join(settings.plugins)}]"] if settings.plugins else []
    targets = as_words(importing_values(settings.model_dump(mode="json")))
    return shlex.join(["polytask", command, f"resume={folder.as_posix()}", *plugins, *targets])
