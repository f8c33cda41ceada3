"""Starts one run. Bad settings are refused before Hydra writes anything."""

from collections.abc import Callable, Sequence
from pathlib import Path

from polytask.config.app import ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import key_of
from polytask.config.composing import settings_of
from polytask.config.overrides import render, swept_overrides
from polytask.config.settings import Settings
from polytask.config.unused import refuse_unused
from polytask.config.values import composed, output_folder, overrides_of
from polytask.core.errors import PolytaskError
from polytask.launch.cluster import require_launcher
from polytask.run.folder import RunFolder, make_folder


def launch_run(overrides: Sequence[str], location: ConfigLocation, job: Callable[[Settings, Path], None]) -> None:
    """Checks the settings, makes the run folder, and calls `job` with both as Hydra's job."""
    with config_errors():
        swept = swept_overrides(overrides, most=1)
    if swept:
        raise PolytaskError(
            f"{key_of(next(iter(swept)))} has several values. Add -m to run each, or write a list as [a,b]."
        )
    config = composed(overrides, location)
    settings, folder = settings_of(config), output_folder(config, "run")
    of_sweeps = ("hydra/sweeper",) if settings.fold_count else ("hydra/launcher", "hydra/sweeper")
    choices = config.hydra.runtime.choices
    if ignored := [f"{key}={choices[key]}" for key in of_sweeps if choices[key] != "basic"]:
        raise PolytaskError(f"{ignored[0]} acts only on a sweep, and would be ignored. Add -m.")
    refuse_unused([settings])
    require_launcher(config)
    make_folder(folder)
    RunFolder(folder, settings)  # from here on, a killed run can be resumed
    final_overrides = [*overrides_of(config.hydra), f"hydra.run.dir={render(folder)}", "hydra.mode=RUN"]
    with hydra_app(location) as app:
        app.run(location.name, lambda _: job(settings, folder), final_overrides)
