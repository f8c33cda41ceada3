"""From what a user asked for to a comparison that is ready to run: its folder, its plan and its data."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from polytask.comparison.execution import prepare_once
from polytask.comparison.models import settings_for, suitable_models, with_baselines
from polytask.comparison.plan import Plan, stored_plan
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, is_hydra_key, path_text, root_of, text_of
from polytask.config.composing import as_overrides, composed, settings_of, with_file
from polytask.config.settings import Settings
from polytask.config.stored import as_assignments
from polytask.core.errors import PolytaskError, warn
from polytask.core.settings import Count, Names, Record, as_list, checked
from polytask.data.dataset import Dataset
from polytask.launch.cluster import require_launcher
from polytask.launch.single import output_folder
from polytask.run.folder import locked, make_folder

FOLDER = "hydra.run.dir=outputs/${now:%Y-%m-%d_%H-%M-%S}_${data.name}_compare_${token:}"


class Request(Record):
    """The keys that `compare` has and `train` has not."""

    models: Names = ()
    seeds: Count = 3


class Comparison(NamedTuple):
    folder: Path
    plan: Plan
    data: Dataset
    launcher_settings: Assignments


def set_up(assignments: Assignments, location: ConfigLocation, lock: ExitStack) -> Comparison:
    """A new comparison, or the one that `resume=` names. Its folder is locked until `lock` closes."""
    given = with_file(assignments, location)
    request = _take_request(given)
    if "resume" in given:
        folder = Path(path_text(given.pop("resume"))).expanduser().absolute()
        comparison = _resumed(folder, given, request, location, lock)
    else:
        comparison = _new(given, request, location, lock)
    _require_comparable(comparison.data, comparison.plan.seeds)
    comparison.plan.save(comparison.folder)
    return comparison


def _take_request(given: Assignments) -> Request:
    """Takes its own keys out of `given`. `model=a,b` means `models=[a,b]`."""
    asked: dict[str, Any] = {}
    if values := [*given.pop("models", []), *given.pop("model", [])]:
        asked["models"] = [text_of(name) for value in values for name in as_list(value)]
    if "seeds" in given:
        asked["seeds"] = ",".join(map(text_of, given.pop("seeds")))
    if several := [key for key, values in given.items() if key == "search" or (len(values) > 1 and key != "resume")]:
        raise PolytaskError(f"A comparison varies only models= and seeds=, not {several[0]}. Sweep with `train -m`.")
    if "hydra.sweep.dir" in given:
        given.setdefault("hydra.run.dir", given.pop("hydra.sweep.dir"))
    return checked(Request, asked)


def _new(given: Assignments, request: Request, location: ConfigLocation, lock: ExitStack) -> Comparison:
    """Settings are checked before the data is read, as far as the models are known without it."""
    common = {key: values for key, values in given.items() if root_of(key) != "model"}
    config = composed([FOLDER, *as_overrides(common, location)], location)
    folder = output_folder(config, "run")
    given = given | {"hydra.run.dir": [folder]}
    models = settings_for(with_baselines(request.models, given, location), given, location) if request.models else {}
    chosen = [models[name] for name in request.models] or [settings_of(config)]
    require_launcher(config)
    make_folder(folder)
    if (folder / "run.json").exists():
        raise PolytaskError(f"{folder} holds a single run. Choose another folder with hydra.run.dir=DIR.")
    lock.enter_context(locked(folder))

    data = prepare_once(folder, chosen)
    names = with_baselines(request.models or suitable_models(data), given, location, trees=not data.shards)
    models = {name: models[name] for name in names} if models else settings_for(names, given, location)
    plan = Plan(models=models, seeds=request.seeds, fingerprint=data.fingerprint)
    return Comparison(folder, plan, data, _launcher_settings(given))


def _resumed(
    folder: Path, given: Assignments, request: Request, location: ConfigLocation, lock: ExitStack
) -> Comparison:
    if request.model_fields_set:
        raise _cannot_change(min(request.model_fields_set))
    given = given | {"hydra.run.dir": [folder]}
    plan = stored_plan(folder, given, location)
    if others := [key for key in given if not is_hydra_key(key) and not plan.may_be_named_again(root_of(key))]:
        raise _cannot_change(others[0])
    lock.enter_context(locked(folder))

    data = prepare_once(folder, list(plan.models.values()))
    stored = as_assignments(plan.fullest_settings, folder / "plan.json")
    plan = plan.model_copy(update={"fingerprint": data.fingerprint})
    return Comparison(folder, plan, data, _launcher_settings(stored | given))


def _cannot_change(key: str) -> PolytaskError:
    return PolytaskError(f"resume= takes no {key}. To add models or seeds, repeat the command with hydra.run.dir=DIR.")


def _launcher_settings(given: Assignments) -> Assignments:
    """What a launcher may read: Hydra's keys, the trainer's, the experiment and the user's own groups."""
    unread = Settings.model_fields.keys() - {"trainer"}
    return {key: values for key, values in given.items() if root_of(key) not in unread}


def _require_comparable(data: Dataset, seeds: int) -> None:
    for target in data.schema.targets:
        if not target.has_classes and not (target.predicts_mean and len(target.main_columns) == 1):
            raise PolytaskError(
                f"A comparison judges numbers by squared error, and {target.name!r} ({target.kind}) does not predict "
                "one mean. Leave that task out, or sweep over the models with `train -m`."
            )
    for name, split in (("val", data.val), ("test", data.test)):
        if not len(split):
            raise PolytaskError(f"A comparison needs validation and test rows. Raise data.split.{name} above 0.")
    if len(data.schema.tasks) < 2:
        warn("There is one task, so nothing can be shared: this compares the models alone.")
    if seeds < 2:
        warn("One seed cannot show how much a network's result varies, so no network gets a verdict. Use seeds=3.")
