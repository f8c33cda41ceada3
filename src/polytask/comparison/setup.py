"""Turns what a user asked for into a comparison that is ready to run: its folder, its plan and its data."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from polytask.comparison.measuring import own_baseline
from polytask.comparison.models import settings_for, suitable_models, suits_solving, with_baselines
from polytask.comparison.plan import Begun, Plan, stored_plan
from polytask.comparison.preparing import prepare_once, with_folds_if_small
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, is_hydra_key, path_text, root_of
from polytask.config.composing import as_overrides, composed, settings_of, with_file
from polytask.config.stored import as_assignments
from polytask.config.unused import refuse_unused
from polytask.config.values import output_folder
from polytask.core.errors import PolytaskError, warn
from polytask.core.ranking_metrics import is_ranking_metric
from polytask.core.settings import Count, Names, Record, as_list, checked
from polytask.launch.batch import Launcher
from polytask.launch.cluster import require_launcher
from polytask.run.folder import locked, make_folder_of_runs
from polytask.tables.dataset import TableDataset
from polytask.tables.monitor_checks import require_defined

FOLDER = "hydra.run.dir=outputs/${now:%Y-%m-%d_%H-%M-%S}_${oc.select:data.name,loaders}_compare_${token:}"


class Request(Record):
    """The keys that `compare` has and `train` has not."""

    models: Names = ()
    seeds: Count = 3
    metric: str | None = None


class Setup(NamedTuple):
    folder: Path
    plan: Plan
    data: TableDataset
    frames: Mapping[str, Any]  # tables in memory, by the `data.` key that they stand in for
    launcher: Launcher


def set_up(assignments: Assignments, location: ConfigLocation, frames: Mapping[str, Any], lock: ExitStack) -> Setup:
    """Sets up a new comparison, or the one that `resume=` names. Its folder is locked until `lock` closes."""
    given = with_file(assignments, location)
    request = _take_request(given)
    start = _resumed if "resume" in given else _new
    setup = start(given, request, location, frames, lock)
    _require_comparable(setup.data, setup.plan)
    setup.plan.save(setup.folder)
    return setup


def _take_request(given: Assignments) -> Request:
    """Takes its own keys out of `given`. `model=a,b` means `models=[a,b]`."""
    asked: dict[str, Any] = {}
    if values := [*given.pop("models", []), *given.pop("model", [])]:
        asked["models"] = [str(name) for value in values for name in as_list(value)]
    for key in ("seeds", "metric"):
        if key in given:
            asked[key] = ",".join(map(str, given.pop(key)))
    if several := [key for key, values in given.items() if key == "search" or (len(values) > 1 and key != "resume")]:
        raise PolytaskError(f"A comparison varies only models= and seeds=, not {several[0]}. Sweep with `train -m`.")
    if "hydra.sweep.dir" in given:
        given.setdefault("hydra.run.dir", given.pop("hydra.sweep.dir"))
    return checked(Request, asked)


def _new(
    given: Assignments, request: Request, location: ConfigLocation, frames: Mapping[str, Any], lock: ExitStack
) -> Setup:
    """Checks the settings before it reads the data, as far as the models are known without that."""
    common = {key: values for key, values in given.items() if root_of(key) != "model"}
    config = composed([FOLDER, *as_overrides(common, location)], location)
    folder = output_folder(config, "run")
    given = given | {"hydra.run.dir": [folder]}
    models = {}
    if request.models:  # whether trees can train is known only from the data
        models = settings_for(with_baselines(request.models, given, location, trees=False), given, location)
    chosen = [models[name] for name in request.models] or [settings_of(config)]
    require_launcher(config)
    make_folder_of_runs(folder, "hydra.run.dir")
    lock.enter_context(locked(folder))

    begun = Begun.in_folder(folder)
    folds = chosen[0].folds if "folds" in given or chosen[0].folds else begun.folds if begun else None
    data = prepare_once(folder, [settings.model_copy(update={"folds": folds or 0}) for settings in chosen], frames)
    if folds is None:
        folds, data = with_folds_if_small(folder, chosen, frames, data)
    names = with_baselines(request.models or suitable_models(data), given, location, trees=suits_solving(data))
    models = settings_for(names, given | {"folds": [folds]}, location)
    if begun:  # it goes on as it began
        models = {name: settings.with_rules(begun.rules) for name, settings in models.items()}
    else:
        refuse_unused(list(models.values()), frames)
    plan = Plan(models=models, seeds=request.seeds, metric=request.metric, fingerprint=data.fingerprint)
    return Setup(folder, plan, data, frames, Launcher(given, location))


def _resumed(
    given: Assignments, request: Request, location: ConfigLocation, frames: Mapping[str, Any], lock: ExitStack
) -> Setup:
    folder = Path(path_text(given.pop("resume"))).expanduser().absolute()
    if request.model_fields_set:
        raise _cannot_change(min(request.model_fields_set))
    given = given | {"hydra.run.dir": [folder]}
    plan = stored_plan(folder, given, location)
    if others := [key for key in given if not is_hydra_key(key) and not plan.may_be_named_again(root_of(key))]:
        raise _cannot_change(others[0])
    lock.enter_context(locked(folder))

    data = prepare_once(folder, list(plan.models.values()), frames)
    stored = as_assignments(plan.fullest_settings, folder / "plan.json")
    plan = plan.model_copy(update={"fingerprint": data.fingerprint})
    return Setup(folder, plan, data, frames, Launcher(stored | given, location))


def _cannot_change(key: str) -> PolytaskError:
    return PolytaskError(f"resume= takes no {key}. To add models or seeds, repeat the command with hydra.run.dir=DIR.")


def _require_comparable(data: TableDataset, plan: Plan) -> None:
    if plan.metric:
        if not is_ranking_metric(plan.metric):
            raise PolytaskError(f"metric={plan.metric} is no ranking metric. Use ndcg@10, recall@10, mrr or gauc.")
        require_defined(plan.metric, data, "metric")
    for target in data.schema.targets:
        predicts_one_mean = target.predicts_mean and len(target.main_columns) == 1
        if not (target.has_classes or predicts_one_mean or own_baseline(target)):
            raise PolytaskError(
                f"A comparison judges numbers by squared error, and {target.name!r} ({target.kind}) does not predict "
                "one mean. Leave that task out, or sweep over the models with `train -m`."
            )
    for name, split in (("val", data.val), ("test", data.test)):
        if not len(split) and not plan.folds:
            raise PolytaskError(
                f"A comparison needs validation and test rows. Raise data.split.{name} above 0, or set folds=5."
            )
    if len(data.schema.tasks) < 2:
        warn("There is one task, so nothing can be shared: this compares the models alone.")
    if plan.seeds < 2:
        warn("One seed cannot show how much a network's result varies, so no network gets a verdict. Use seeds=3.")
