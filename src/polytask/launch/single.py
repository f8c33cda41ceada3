"""Starting one run. What is refused is refused before Hydra writes anything."""

from collections.abc import Callable, Sequence
from pathlib import Path

from omegaconf import DictConfig

from polytask.config.app import ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import key_of
from polytask.config.composing import settings_of
from polytask.config.overrides import render, swept_overrides
from polytask.config.settings import Settings
from polytask.config.unused import refuse_unused
from polytask.config.values import composed, overrides_of
from polytask.core.errors import PolytaskError
from polytask.launch.cluster import require_launcher
from polytask.run.folder import RunFolder, make_folder


def launch_run(overrides: Sequence[str], location: ConfigLocation, job: Callable[[Settings, Path], None]) -> None:
    """Check the settings, make the run folder, and call `job` with both as Hydra's job."""
    with config_errors():
        swept = swept_overrides(overrides, most=1)
    if swept:
        raise PolytaskError(
            f"{key_of(next(iter(swept)))} has several values. Add -m to run each, or write a list as [a,b]."
        )
    config = composed(overrides, location)
    settings, folder = settings_of(config), output_folder(config, "run")
    for group in ("hydra/sweeper",) if settings.fold_count else ("hydra/launcher", "hydra/sweeper"):
        name = config.hydra.runtime.choices[group]
        if name != "basic":
            raise PolytaskError(f"{group}={name} acts only on a sweep, and would be ignored. Add -m.")
    refuse_unused([settings])
    require_launcher(config)
    make_folder(folder)
    RunFolder(folder, settings)  # from here on, a killed run can be resumed
    final_overrides = [*overrides_of(config.hydra), f"hydra.run.dir={render(folder)}", "hydra.mode=RUN"]
    with hydra_app(location) as app:
        app.run(location.name, lambda _: job(settings, folder), final_overrides)


def output_folder(config: DictConfig, kind: str) -> Path:
    """`hydra.run.dir` or `hydra.sweep.dir`, resolved."""
    with config_errors():
        return Path(config.hydra[kind].dir).expanduser().absolute()
