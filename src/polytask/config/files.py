"""Reads `config=my.yaml`, a file of settings that go under those of the command line."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from polytask.config.assignments import COMPONENT_GROUPS, CONFIG_GROUPS, Assignments, choice_of, nested, root_of
from polytask.core.errors import PolytaskError


def read_config_file(path: Path, given: Assignments) -> Assignments:
    """Returns the file's settings, except those of a component that `given` replaces or deletes."""
    try:
        content = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise PolytaskError(f"Cannot read config={path}: {' '.join(str(error).split())}. Mend the file.") from None
    if not isinstance(content, dict):
        raise PolytaskError(f"config={path} must hold settings, such as `model: ple`, not a list.")
    settings = {str(key): value for key, value in content.items()}
    from_file = _choices_in(settings.pop("defaults", []), path) | nested(settings)
    if not choice_of(from_file, "data") and {"data.path", "data.tasks"} & from_file.keys():
        from_file["data"] = ["table"]

    dropped = {config_group for config_group in CONFIG_GROUPS if f"~{config_group}" in given}
    for config_group in COMPONENT_GROUPS:
        theirs, ours = choice_of(from_file, config_group), choice_of(given, config_group)
        if theirs and ours and theirs != ours:
            dropped.add(config_group)
    return {key: values for key, values in from_file.items() if root_of(key) not in dropped}


def _choices_in(defaults: Any, path: Path) -> Assignments:
    """Reads a defaults list, in which `- override /model: ple` means `model=ple`."""
    choices: Assignments = {}
    for entry in defaults if isinstance(defaults, list) else [str(defaults)]:
        if isinstance(entry, dict):
            choices |= {str(key).split()[-1].lstrip("/"): [option] for key, option in entry.items()}
        elif entry != "_self_":
            raise PolytaskError(
                f"The defaults list of config={path} can only choose options, as `- override /model: ple` does, and "
                f"has {entry!r}. Put the file in DIR/experiment/, and use --config-dir DIR experiment={path.stem}."
            )
    return choices
