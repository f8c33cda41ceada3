"""Takes what a user asked for to checked settings: assignments, Hydra overrides, a composed config, `Settings`."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from polytask.config.app import BUILT_IN, ConfigLocation
from polytask.config.assignments import Assignments, first_values, is_hydra_key, nested, path_text, root_of, typed
from polytask.config.files import read_config_file
from polytask.config.settings import COMPONENTS, Settings
from polytask.config.stored import as_assignments, read_run_json, replaced_components, trusted_settings
from polytask.config.unused import without_unused
from polytask.config.values import composed, overrides_for, values_of
from polytask.core.errors import PolytaskError
from polytask.learners.settings import LOADERS
from polytask.loaders.network import PLAIN_MODEL
from polytask.training.targets import TARGET

__all__ = ["as_overrides", "composed", "config_for", "nested", "settings_of", "typed", "values_of", "with_file"]


def with_file(assignments: Assignments, location: ConfigLocation = BUILT_IN) -> Assignments:
    """Puts the assignments over those of their `config=` file, which is YAML or a run's run.json."""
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
    replaced = replaced_components(stored, given, named)
    return {key: values for key, values in repeated.items() if root_of(key) not in replaced}


def named_values(given: Assignments, location: ConfigLocation) -> dict[str, Any]:
    """Composes the user's own words, without the deletions, which are meant for stored settings."""
    one_run = {key: values for key, values in first_values(given).items() if not key.startswith("~")}
    return values_of(config_for(one_run, location))


def as_overrides(assignments: Assignments, location: ConfigLocation = BUILT_IN) -> list[str]:
    """Returns the Hydra overrides, with a `config=` file's settings under the others. Imports the plugins."""
    given = with_file(assignments, location)
    is_on_loaders = f"data.{TARGET}" in given or given.get("data") == [LOADERS]
    if is_on_loaders and not given.keys() & {"model", "experiment"}:
        given = {"model": [PLAIN_MODEL]} | given
    return overrides_for(given, location, COMPONENTS.values())


def config_for(assignments: Assignments, location: ConfigLocation = BUILT_IN) -> DictConfig:
    return composed(as_overrides(assignments, location), location)


def settings_of(config: DictConfig) -> Settings:
    return Settings.checked(values_of(config))
