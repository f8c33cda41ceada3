"""The keyword arguments of `polytask.fit`, as settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, choice_of, nested
from polytask.config.composing import as_overrides, composed, settings_of, with_file
from polytask.config.settings import Settings


def from_arguments(table: Mapping[str, Any], others: Mapping[str, Any]) -> tuple[Assignments, ConfigLocation]:
    """`table` has the `data.` settings. Of the `others`, `config_dir` is the command line's --config-dir."""
    settings = dict(others)
    location = ConfigLocation.of(settings.pop("config_dir", None))
    return nested({"data": table} | settings), location


def settings_for_fit(given: Assignments, location: ConfigLocation, has_table: bool, run_dir: Any = None) -> Settings:
    """The data is a table and the logger is `csv`, unless a config file or an experiment says otherwise."""
    if has_table or not given.keys() & {"config", "experiment"}:
        given = {"data": ["table"]} | given
    if run_dir:
        given = {"hydra.run.dir": [Path(run_dir)]} | given
    given = with_file(given, location)
    if not choice_of(given, "logger") and not _experiment_has_logger(given, location):
        given = {"logger": ["csv"]} | given
    return settings_of(composed(as_overrides(given, location), location))


def _experiment_has_logger(given: Assignments, location: ConfigLocation) -> bool:
    """One other than the command line's default, which is W&B."""
    if "experiment" not in given:
        return False
    return bool(composed(as_overrides(given, location), location).hydra.runtime.choices.get("logger") != "wandb")
