"""`polytask train`: check what was typed, then hand it to Hydra."""

import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from polytask.cli import fail
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.run.config import CONF, as_overrides, composed, config_errors, settings_of, text_of, typed
from polytask.run.display import say
from polytask.run.folder import RunFolder, require_free
from polytask.run.resume import resume_command, resumed_settings
from polytask.run.runner import Run
from polytask.run.settings import Settings

OmegaConf.register_new_resolver("token", lambda: secrets.token_hex(2), use_cache=True, replace=True)


def train(arguments: Sequence[str]) -> None:
    flags, words = _flags_and_words(arguments)
    assignments = typed(words)
    if "resume" in assignments:  # ahead of Hydra, which would overwrite .hydra/
        path = Path(",".join(map(text_of, assignments.pop("resume")))).expanduser()
        if flags:
            raise PolytaskError(f"resume= continues one run, and takes no {flags[0]}. Remove it.")
        execute(resumed_settings(path, assignments), path, resume=True)
        return
    overrides = as_overrides(assignments)
    if not set(flags) - {"-m", "--multirun"}:
        overrides += _check_ahead(overrides, sweep=bool(flags))
    # Hydra reads sys.argv, and prints a traceback unless it is told to let errors through.
    with (
        patch.object(sys, "argv", [sys.argv[0], *overrides, *flags]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        config_errors(),
    ):
        hydra.main(str(CONF), "config", version_base="1.3")(job)()


def job(config: DictConfig) -> float | None:
    """One run. A sweeper receives its validation score."""
    try:
        return execute(settings_of(config), Path(HydraConfig.get().runtime.output_dir))
    except PolytaskError as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise  # Hydra runs the other jobs, then says which one failed
        fail(error)


def execute(settings: Settings, path: Path, resume: bool = False) -> float | None:
    console, shown = Console(highlight=False), path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    try:
        predictor = Run(settings, path, console, resume=resume).execute()
    except Interrupted as stop:
        say(console, f"\nStopped. To continue: {resume_command(shown, settings)}")
        sys.exit(128 + stop.number)
    say(console, f"Run folder: {shown}")
    score: float | None = predictor.metrics["summary"]["val"]["score"]
    return score


def _flags_and_words(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra's own options, such as `-m` and `--cfg job`, and the settings."""
    flags: list[str] = []
    words: list[str] = []
    for argument in arguments:
        takes_value = flags and flags[-1] in ("-c", "--cfg", "-p", "--package", "-i", "--info") and "=" not in argument
        (flags if argument.startswith("-") or takes_value else words).append(argument)
    return flags, words


def _check_ahead(overrides: Sequence[str], sweep: bool) -> list[str]:
    """Refuse bad settings and a taken folder before Hydra writes anything. Returns the folder, as an override."""
    with config_errors():
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    first = list(overrides)
    for at, override in enumerate(parsed):
        if override.is_sweep_override():
            key = overrides[at].partition("=")[0]
            if not sweep:
                raise PolytaskError(
                    f"{key.lstrip('+')} has several values. Add -m to run each, or write a list as [a,b]."
                )
            values = override.sweep_string_iterator() if override.is_discrete_sweep() else []
            first[at] = next((f"{key}={value}" for value in values), "")
    config = composed([override for override in first if override])
    settings = None if sweep and any("glob(" in override for override in overrides) else settings_of(config)
    key = "sweep" if sweep else "run"
    with config_errors():
        folder = Path(config.hydra[key].dir).expanduser()
    for each in [folder, *(folder.glob("*/") if sweep else ())]:
        require_free(each)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PolytaskError(
            f"Cannot make {folder}: {error.strerror}. Choose another with hydra.{key}.dir=DIR."
        ) from None
    if settings and not sweep:
        RunFolder(folder, settings)  # from here on, a killed run can be resumed
    return as_overrides({f"hydra.{key}.dir": [folder]})
