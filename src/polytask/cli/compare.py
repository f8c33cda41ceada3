"""`polytask compare`: read what was typed, run the comparison, and print its result."""

import shlex
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.comparison.conclusion import conclude
from polytask.comparison.execution import PREPARED, execute, prepare_once
from polytask.comparison.plan import (
    Plan,
    Request,
    require_comparable,
    settings_for,
    stored_plan,
    suitable_models,
    with_baselines,
)
from polytask.config.composing import Assignments, as_overrides, composed, settings_of, text_of, typed, with_file
from polytask.config.families import is_network
from polytask.core.errors import PolytaskError, count, listing
from polytask.core.interrupts import Interrupted
from polytask.core.settings import as_list, checked
from polytask.data.dataset import Dataset
from polytask.launch.launching import make_folder, require_launcher
from polytask.metrics.figures import shown
from polytask.report.comparison import by_task, group_items, interval, model_table, signed
from polytask.run.display import say, show_data, show_table, shown_path
from polytask.run.folder import locked

FOLDER = "hydra.run.dir=outputs/${now:%Y-%m-%d_%H-%M-%S}_${data.name}_compare_${token:}"
SHOWN_TASKS = 12


def compare(arguments: Sequence[str]) -> None:
    given = with_file(typed([word for word in arguments if word not in ("-m", "--multirun")]))
    request, resumed = _request(given), given.pop("resume", None)
    launching = {key: each for key, each in given.items() if key.startswith(("hydra", "trainer"))}
    with ExitStack() as stack:
        if resumed:
            folder = Path(text_of(resumed[0])).expanduser().absolute()
            plan, data = _continued(folder, given, request, stack)
            trainer = next((each for each in plan.models.values() if is_network(each.model["name"])), None)
            launching = {f"trainer.{k}": [v] for k, v in (trainer.trainer if trainer else {}).items()} | launching
        else:
            folder, plan, data = _planned(given, request, stack)
        _carry_out(folder, plan, data, launching, Console(highlight=False))


def _planned(given: Assignments, request: Request, stack: ExitStack) -> tuple[Path, Plan, Dataset]:
    """Settings are checked before the data is read, as far as the models are known without it."""
    models = settings_for(with_baselines(request.models), given) if request.models else {}
    config = composed(
        [FOLDER, *as_overrides({key: each for key, each in given.items() if not key.startswith("model.")})]
    )
    readers = [models[name] for name in request.models] or [settings_of(config)]
    require_launcher(config)
    if ((folder := make_folder(config, "run")) / "run.json").exists():
        raise PolytaskError(f"{folder} holds a single run. Choose another folder with hydra.run.dir=DIR.")
    stack.enter_context(locked(folder))
    data = prepare_once(folder, readers)
    names = with_baselines(request.models or suitable_models(data), trees=not data.shards)
    models = {name: models[name] for name in names} if models else settings_for(names, given)
    return folder, Plan(models=models, seeds=request.seeds, fingerprint=data.fingerprint), data


def _continued(folder: Path, given: Assignments, request: Request, stack: ExitStack) -> tuple[Plan, Dataset]:
    if others := [*request.model_fields_set, *(key for key in given if not key.startswith(("hydra", "plugins")))]:
        raise PolytaskError(
            f"resume= takes no {others[0]}. To add models or seeds, repeat the command with hydra.run.dir=DIR."
        )
    plan = stored_plan(folder, [text_of(name) for value in given.get("plugins", []) for name in as_list(value)])
    stack.enter_context(locked(folder))
    data = prepare_once(folder, list(plan.models.values()))
    return plan.model_copy(update={"fingerprint": data.fingerprint}), data


def _request(given: Assignments) -> Request:
    """Takes its own keys out of `given`. `model=a,b` means `models=[a,b]`."""
    asked: dict[str, Any] = {}
    if values := [*given.pop("models", []), *given.pop("model", [])]:
        asked["models"] = [text_of(name) for value in values for name in as_list(value)]
    if "seeds" in given:
        asked["seeds"] = ",".join(map(text_of, given.pop("seeds")))
    if several := [key for key, values in given.items() if len(values) > 1 or key == "search"]:
        raise PolytaskError(f"A comparison varies only models= and seeds=, not {several[0]}. Sweep with `train -m`.")
    if "hydra.sweep.dir" in given:
        given.setdefault("hydra.run.dir", given.pop("hydra.sweep.dir"))
    as_overrides({"plugins": given.get("plugins", [[]]), "model": list(asked.get("models", ["ple"]))})
    return checked(Request, asked)


def _carry_out(folder: Path, plan: Plan, data: Dataset, launching: Assignments, console: Console) -> None:
    require_comparable(data, plan.seeds)
    plan.save(folder)
    show_data(console, data)
    say(console, f"Comparing {listing(plan.models)} over {count(plan.seeds, 'seed')}, in {shown_path(folder)}")
    again = shlex.join(["polytask", "compare", f"resume={shown_path(folder).as_posix()}"])
    try:
        execute(folder, plan, launching, console)
    except (Interrupted, KeyboardInterrupt) as stop:
        say(console, f"\nStopped. To continue: {again}")
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    result = conclude(folder, plan, data)
    shutil.rmtree(folder / PREPARED, ignore_errors=True)
    _show(console, result, folder)
    if failed := result["failed"]:
        name, error = next(iter(failed.items()))
        raise PolytaskError(f"{name} failed, and was left out: {error} To try what failed again: {again}")


def _show(console: Console, result: Mapping[str, Any], folder: Path) -> None:
    models, tasks, rows = result["models"], list(by_task(result).items()), []
    for task, figures in tasks if len(tasks) <= SHOWN_TASKS + 1 else tasks[:1]:
        for at, (name, each) in enumerate(figures.items()):
            gain = (
                ("",) * 3
                if models[name]["baseline"] == name
                else (signed(each["gain"]), interval(each), each["verdict"])
            )
            rows.append(("" if at else f"{task} {each['metric']}", name, shown(each["mean"]), *gain))
    show_table(console, ("test rows", "model", "mean", "gain", "95% interval", "verdict"), rows, numbers_from=2)
    table = model_table(result)
    show_table(console, table.header, [list(map(str, row)) for row in table.rows], numbers_from=1)
    console.print()
    for text, command in groups if len(groups := group_items(result)) > 1 else ():
        say(console, f"{text}\n  {command}")
    say(console, result["answer"])
    say(console, f"Run folder: {shown_path(Path(models[result['recommended']]['run_dir']))}")
    say(console, f"Report: {shown_path(folder / 'report.html')}")
