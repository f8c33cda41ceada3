"""Hands the planned runs of folds, blends and comparisons to the Hydra launcher that the user names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from rich.console import Console

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, root_of
from polytask.config.composing import as_overrides, config_for, with_file
from polytask.config.settings import Settings
from polytask.config.stored import as_assignments
from polytask.launch.cluster import require_launcher
from polytask.launch.jobs import run_or_resume
from polytask.launch.multirun import launch_sweep
from polytask.run.executor import Launch, packed, unpacked
from polytask.run.job import PlannedRun


@dataclass(frozen=True)
class Launcher:
    """The launcher that the user's settings choose, with its own settings."""

    given: Assignments
    location: ConfigLocation

    @cached_property
    def _settings(self) -> Assignments:
        """A launcher may read Hydra's keys, the trainer's, the experiment and the user's own config groups."""
        unread = Settings.model_fields.keys() - {"trainer"}
        given = with_file(self.given, self.location)
        return {key: values for key, values in given.items() if root_of(key) not in unread}

    def if_named(self) -> Launch | None:
        """Returns None where the user names no launcher. It is an error if the launcher cannot work here."""
        config = config_for(self._settings, self.location)
        require_launcher(config)
        return None if config.hydra.runtime.choices["hydra/launcher"] == "basic" else self._launch

    def for_folds(self, settings: Settings) -> Launch | None:
        """Returns None also where the run has no folds."""
        if not settings.fold_count:
            return None
        stored = as_assignments(settings, Path())
        trainer = {key: values for key, values in stored.items() if root_of(key) == "trainer"}
        return replace(self, given=trainer | self.given).if_named()  # a run that resumes is not given its trainer again

    def _launch(self, folder: Path, runs: Mapping[str, PlannedRun]) -> None:
        sweep: Assignments = {"hydra.sweep.dir": [folder], "planned": list(runs)}
        overrides = [*as_overrides(self._settings | sweep, self.location), "hydra.sweep.subdir=${planned}"]
        sent = {name: packed(run) for name, run in runs.items()}
        launch_sweep(overrides, self.location, partial(_work, sent), quiet=True)


def _work(runs: Mapping[str, Any], config: DictConfig, path: Path, console: Console) -> float | None:
    return run_or_resume(unpacked(runs[config.planned]), path, console, path.parent.parent.name)
