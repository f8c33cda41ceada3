"""`polytask train`: check what was typed, then hand it to Hydra."""

import ast
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from rich.console import Console

from polytask.cli import fail
from polytask.config.composing import Assignments, as_overrides, nested, settings_of, text_of, typed
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.launch.display import show_sweep
from polytask.launch.launching import checked_run, checked_sweep, run_hydra, run_sweep
from polytask.run.display import say, shown_path
from polytask.run.following import follow
from polytask.run.resume import resume_command, resumed_settings
from polytask.run.runner import Run
from polytask.run.team import launched_team

# Those of Hydra's options that may be written --option=value. Any other --key=value is a setting.
HYDRA_OPTIONS = ("cfg", "package", "info", "config-path", "config-name", "config-dir", "experimental-rerun")


def train(arguments: Sequence[str]) -> None:
    team = launched_team()
    if team and team.place.rank:
        follow(team)
        return
    try:
        _lead(*_flags_and_words(arguments))
    finally:
        if team:
            team.dismiss()


def _lead(flags: Sequence[str], words: Sequence[str]) -> None:
    assignments: Assignments = {}
    for word in words:
        assignments |= _from_sweep_agent(word.removeprefix("--")) if word.startswith("--") else typed([word])
    if "resume" in assignments:  # ahead of Hydra, which would overwrite .hydra/
        path = Path(",".join(map(text_of, assignments.pop("resume")))).expanduser()
        if flags:
            raise PolytaskError(
                f"resume= continues one run, and takes no {flags[0]}. "
                "To continue a sweep, repeat its command with hydra.sweep.dir=DIR."
            )
        _execute(resumed_settings(path, assignments), path, resume=True)
    elif set(flags) - {"-m", "--multirun"}:
        run_hydra(_job, [*as_overrides(assignments), *flags])
    elif flags:
        _sweep(as_overrides(assignments))
    else:
        run_hydra(_job, checked_run(as_overrides(assignments)))


def _job(config: DictConfig) -> None:
    try:
        _execute(settings_of(config), Path(HydraConfig.get().runtime.output_dir))
    except PolytaskError as error:
        fail(error)  # here, or Hydra would add lines of its own


def _execute(settings: Settings, path: Path, resume: bool = False) -> None:
    console = Console(highlight=False)
    try:
        Run(settings, path, console, resume=resume, checks_data=True).execute()
    except Interrupted as stop:
        say(console, f"\nStopped. To continue: {resume_command(shown_path(path), settings)}")
        sys.exit(128 + stop.number)
    say(console, f"Run folder: {shown_path(path)}")


def _sweep(overrides: Sequence[str]) -> None:
    console, (sweep, overrides) = Console(highlight=False), checked_sweep(overrides)
    again = f"repeat the command with hydra.sweep.dir={shown_path(sweep.folder)}"
    say(console, f"Sweep folder: {shown_path(sweep.folder)}")
    try:
        run_sweep(overrides)
    except (Interrupted, KeyboardInterrupt) as stop:
        say(console, f"\nStopped. To continue, {again}")
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    finally:
        if entries := sweep.entries():
            show_sweep(console, entries, sweep.write_table(entries))
    if failed := [entry for entry in entries if entry.error]:
        raise PolytaskError(
            f"{len(failed)} of {len(entries)} jobs failed, such as {shown_path(failed[0].folder)}: {failed[0].error} "
            f"To run only what has not finished, {again}"
        )


def _flags_and_words(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra's own options, such as `-m` and `--cfg job`, and the settings."""
    flags: list[str] = []
    words: list[str] = []
    for argument in arguments:
        takes_value = flags and flags[-1] in ("-c", "--cfg", "-p", "--package", "-i", "--info") and "=" not in argument
        key, equals, _ = argument.partition("=")
        is_setting = key.startswith("--") and equals and key.removeprefix("--") not in HYDRA_OPTIONS
        is_flag = argument.startswith("-") and not is_setting
        (flags if is_flag or takes_value else words).append(argument)
    return flags, words


def _from_sweep_agent(word: str) -> Assignments:
    """A W&B agent writes `--key=value`, with the value as Python prints it: None, ['a', 'b'] or {'lr': 0.01}."""
    assignments = typed([word])
    key, _, text = word.partition("=")
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return assignments
    return nested({key: value}) if value is None or isinstance(value, list | dict) else assignments
