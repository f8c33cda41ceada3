"""`polytask train` starts one run or a sweep, or resumes a run."""

import argparse
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra.types import RunMode
from rich.console import Console

from polytask.cli import fail
from polytask.cli.options import hydra_parser, parse_command
from polytask.config.app import ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import path_text
from polytask.config.composing import as_overrides
from polytask.config.settings import Settings
from polytask.config.values import composed, overrides_of
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.launch.batch import Launcher
from polytask.launch.display import show_sweep
from polytask.launch.jobs import run_swept
from polytask.launch.multirun import checked_sweep, launch_sweep
from polytask.launch.single import launch_run
from polytask.run.display import say, shown_path
from polytask.run.resume import resume_command, resumed_settings
from polytask.run.runner import run
from polytask.run.worker import run_worker
from polytask.run.world import launched_world

SHOWING = ("cfg", "info", "hydra_help", "shell_completion")  # the options that print something and train nothing


def main(arguments: Sequence[str]) -> None:
    world = launched_world()
    if world and world.rank_info.rank:
        run_worker(world)
        return
    try:
        _on_rank_zero(arguments)
    finally:
        if world:
            world.close()


def _on_rank_zero(arguments: Sequence[str]) -> None:
    options, location, assignments = parse_command("train", arguments)
    actions = [name for name in ("multirun", *SHOWING) if getattr(options, name)]
    if (options.resolve or options.package) and not options.cfg:
        raise PolytaskError("--resolve and --package only change what --cfg shows. Add --cfg job.")

    if "resume" in assignments:  # without Hydra's job, which would overwrite .hydra/
        if actions:
            raise PolytaskError(
                f"resume= continues one run, and takes no --{actions[0].replace('_', '-')}. "
                "To continue a sweep, repeat its command with hydra.sweep.dir=DIR."
            )
        path = Path(path_text(assignments.pop("resume"))).expanduser()
        folder = Path(path_text(assignments.get("hydra.run.dir", [path]))).expanduser()
        if folder.resolve() != path.resolve() or "hydra.sweep.dir" in assignments:
            raise PolytaskError(f"resume= goes on in its own folder, {path}. Name no other, or copy that folder first.")
        _run(Launcher(assignments, location), resumed_settings(path, assignments, location), path, resume=True)
        return

    overrides = as_overrides(assignments, location)
    if actions and not options.multirun:
        _show(options, overrides, location)
    elif options.multirun or _config_asks_for_sweep(overrides, location):
        if "hydra.run.dir" in assignments:
            raise PolytaskError("hydra.run.dir is the folder of a single run. For a sweep, set hydra.sweep.dir.")
        _sweep(overrides, location)
    else:
        if keys := [key for key in assignments if key.lstrip("+").startswith("hydra.sweep")]:
            raise PolytaskError(f"{keys[0]} acts only on a sweep. Add -m, or name a run's folder with hydra.run.dir.")
        launch_run(overrides, location, partial(_run, Launcher(assignments, location)))


def _config_asks_for_sweep(overrides: list[str], location: ConfigLocation) -> bool:
    with hydra_app(location) as app:
        return bool(app.get_mode(location.name, overrides) == RunMode.MULTIRUN)


def _show(options: argparse.Namespace, overrides: list[str], location: ConfigLocation) -> None:
    if options.cfg or options.info:
        overrides = overrides_of(composed(overrides, location).hydra)
    with hydra_app(location) as app:
        if options.cfg:
            app.show_cfg(location.name, overrides, options.cfg, options.package, options.resolve)
        elif options.info:
            app.show_info(options.info, location.name, overrides)
        elif options.hydra_help:
            app.hydra_help(location.name, hydra_parser("train"), argparse.Namespace(overrides=[]))
        else:
            with config_errors(ValueError):
                app.shell_completion(location.name, options.overrides)


def _run(launcher: Launcher, settings: Settings, path: Path, resume: bool = False) -> None:
    console = Console(highlight=False)
    try:
        run(settings, path, console, resume=resume, check_finished_data=True, execute=launcher.for_folds(settings))
    except Interrupted as stop:
        say(console, f"\nStopped. To continue: {resume_command(shown_path(path), settings)}")
        sys.exit(128 + stop.number)
    except PolytaskError as error:
        fail(error)  # here, or Hydra would add lines of its own
    say(console, f"Run folder: {shown_path(path)}")


def _sweep(overrides: Sequence[str], location: ConfigLocation) -> None:
    console = Console(highlight=False)
    sweep, overrides = checked_sweep(overrides, location)
    again = f"repeat the command with hydra.sweep.dir={shown_path(sweep.folder)}"
    say(console, f"Sweep folder: {shown_path(sweep.folder)}")
    try:
        launch_sweep(overrides, location, run_swept)
    except (Interrupted, KeyboardInterrupt) as stop:
        say(console, f"\nStopped. To continue, {again}")
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    finally:
        entries = sweep.entries()
        if entries:
            show_sweep(console, entries, sweep.write_table(entries))
    if failed := [entry for entry in entries if entry.error]:
        raise PolytaskError(
            f"{len(failed)} of {len(entries)} jobs failed, such as {shown_path(failed[0].folder)}: {failed[0].error} "
            f"To run only what has not finished, {again}"
        )
