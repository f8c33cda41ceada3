"""Turns what a user asked for into a comparison that is ready to run: its folder, its plan and its data."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from polytask.comparison.columns import Asked, chosen_metrics
from polytask.comparison.measuring import offered_metrics, own_baseline
from polytask.comparison.models import (
    Entry,
    entries_for,
    refuse_unused_in_variants,
    settings_for,
    suitable_models,
    suits_solving,
    with_baselines,
    without_repeats,
)
from polytask.comparison.on_loaders import Rehearsal, baseline_settings, with_built_loaders
from polytask.comparison.plan import SINGLE_TASK, Begun, Plan, read_plan, stored_plan
from polytask.comparison.preparing import prepare_once, prepared_for, with_folds_if_small, with_variants_data
from polytask.comparison.variants import COMMON, Variant, read_variants, take_variants
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, is_hydra_key, path_text, root_of
from polytask.config.composing import as_overrides, composed, config_for, settings_of, values_of, with_file
from polytask.config.loaders import FreshObjects
from polytask.config.settings import Settings
from polytask.config.stored import as_assignments
from polytask.config.unused import refuse_unused
from polytask.config.values import output_folder
from polytask.core.errors import PolytaskError, warn
from polytask.core.ranking_metrics import is_ranking_metric
from polytask.core.settings import Count, Names, Record, as_list, checked
from polytask.launch.batch import Launcher
from polytask.launch.cluster import require_launcher
from polytask.learners.settings import are_loaders
from polytask.loaders.tasks import OWN
from polytask.run.folder import locked, make_folder_of_runs
from polytask.run.job import PlannedRun
from polytask.tables.dataset import TableDataset
from polytask.tables.monitor_checks import require_defined

FOLDER = "hydra.run.dir=outputs/${now:%Y-%m-%d_%H-%M-%S}_${oc.select:data.name,loaders}_compare_${token:}"


class Request(Record):
    """The keys that `compare` has and `train` has not."""

    models: Names = ()
    seeds: Count = 3
    metric: str | None = None
    metrics: Asked = ()


class Setup(NamedTuple):
    folder: Path
    plan: Plan
    data: TableDataset | Rehearsal
    runs: Mapping[str, Mapping[str, PlannedRun]]  # by model, and by their folder's name
    launcher: Launcher


class Planned(NamedTuple):
    folder: Path
    plan: Plan
    variants: Mapping[str, Variant]
    launcher: Launcher
    data: TableDataset | None = None  # a table's, with the common settings


def set_up(assignments: Assignments, location: ConfigLocation, frames: Mapping[str, Any], lock: ExitStack) -> Setup:
    """Sets up a new comparison, or the one that `resume=` names. Its folder is locked until `lock` closes.

    `frames` has the tables in memory, by the `data.` key that they stand in for, or the objects of a run on loaders.
    """
    given = with_file(assignments, location)
    asked = take_variants(given)
    request = _take_request(given)
    start = _resumed if "resume" in given else _new
    folder, plan, variants, launcher, table = start(given, request, asked, location, frames, lock)
    frames = with_built_loaders(frames)
    own_frames = {
        model: with_built_loaders(variants.get(plan.variant_of.get(model, ""), COMMON).objects_over(frames))
        for model in plan.models
    }
    setup = (
        _on_table(folder, plan, table, own_frames, launcher)
        if table
        else _on_loaders(folder, plan, own_frames, launcher)
    )
    if plan.seeds < 2:
        warn("One seed cannot show how much a network's result varies, so no network gets a verdict. Use seeds=3.")
    setup.plan.save(folder)
    return setup


def _on_table(
    folder: Path, plan: Plan, data: TableDataset, frames: Mapping[str, Mapping[str, Any]], launcher: Launcher
) -> Setup:
    _require_comparable(data, plan)
    chosen_metrics(plan.metrics, offered_metrics(data.schema))
    plan = with_variants_data(folder, plan.model_copy(update={"fingerprint": data.fingerprint}), data, frames)
    runs = {
        model: {
            # A blend may have folds of its own.
            name: PlannedRun(own, frames[model], prepared_for(folder, plan, model) if own.folds == plan.folds else None)
            for name, own in plan.runs_of(model).items()
        }
        for model in plan.models
    }
    return Setup(folder, plan, data, runs, launcher)


def _on_loaders(folder: Path, plan: Plan, objects: Mapping[str, Mapping[str, Any]], launcher: Launcher) -> Setup:
    if plan.metric:
        raise PolytaskError(f"metric is for ranking on a table. To choose what is shown, set metrics=[{plan.metric}].")
    rehearsal = Rehearsal.of(plan, objects)
    rehearsal.columns(plan)
    fingerprints = rehearsal.fingerprints
    plan = plan.model_copy(update={"fingerprint": fingerprints[SINGLE_TASK], "fingerprints": fingerprints})
    runs = {
        model: {name: PlannedRun(own, FreshObjects(objects[model])) for name, own in plan.runs_of(model).items()}
        for model in plan.models
    }
    by_task = rehearsal.single_task_runs(plan, objects[SINGLE_TASK])
    runs[SINGLE_TASK] = {name: run for of_task in by_task.values() for name, run in of_task.items()}
    return Setup(folder, plan, rehearsal, runs, launcher)


def _take_request(given: Assignments) -> Request:
    """Takes its own keys out of `given`. `model=a,b` means `models=[a,b]`."""
    asked: dict[str, Any] = {}
    if values := [*given.pop("models", []), *given.pop("model", [])]:
        asked["models"] = [str(name) for value in values for name in as_list(value)]
    for key in ("seeds", "metric"):
        if key in given:
            asked[key] = ",".join(map(str, given.pop(key)))
    if values := given.pop("metrics", []):
        asked["metrics"] = values[0] if len(values) == 1 else values
    if by_task := [key for key in given if key.startswith("metrics.")]:
        asked["metrics"] = {
            key.removeprefix("metrics."): [name for value in given.pop(key) for name in as_list(value)]
            for key in by_task
        }
    if several := [key for key, values in given.items() if key == "search" or (len(values) > 1 and key != "resume")]:
        raise PolytaskError(
            f"{several[0]} takes one value in a comparison. Give each a variant: variants={{a: {{{several[0]}: ...}}, b: ...}}."
        )
    if "hydra.sweep.dir" in given:
        given.setdefault("hydra.run.dir", given.pop("hydra.sweep.dir"))
    return checked(Request, asked)


def _new(
    given: Assignments,
    request: Request,
    asked: Mapping[str, Any],
    location: ConfigLocation,
    frames: Mapping[str, Any],
    lock: ExitStack,
) -> Planned:
    """Checks the settings before it reads the data, as far as the models are known without that."""
    common = {key: values for key, values in given.items() if root_of(key) != "model"}
    config = composed([FOLDER, *as_overrides(common, location)], location)
    folder, on_loaders = output_folder(config, "run"), are_loaders(config.data)
    given = given | {"hydra.run.dir": [folder]}
    variants = read_variants(asked, on_loaders)
    entries = entries_for(request.models, variants)
    if on_loaders:
        entries, models = _models_on_loaders(entries, request, given, location, variants)
    elif entries:  # whether trees can train is known only from the data
        models = settings_for(with_baselines(entries, given, location, variants, False), given, location, variants)
    else:
        models = {"": settings_of(config)}
    require_launcher(config)
    make_folder_of_runs(folder, "hydra.run.dir")
    lock.enter_context(locked(folder))

    begun, data = Begun.in_folder(folder), None
    if not on_loaders:
        chosen = [models[name] for name in entries if not variants] or list(models.values())
        folds = chosen[0].folds if "folds" in given or chosen[0].folds else begun.folds if begun else None
        data = prepare_once(folder, [settings.model_copy(update={"folds": folds or 0}) for settings in chosen], frames)
        if folds is None:
            folds, data = with_folds_if_small(folder, chosen, frames, data)
        entries = entries or entries_for(suitable_models(data), {})
        entries = with_baselines(entries, given, location, variants, trees=suits_solving(data) and not variants)
        models = settings_for(entries, given | {"folds": [folds]}, location, variants)
    refuse_unused_in_variants(models, entries, variants, frames)
    if begun:  # it goes on as it began
        models = {name: settings.with_rules(begun.rules) for name, settings in models.items()}
    else:
        refuse_unused(list(models.values()), {key for own in variants.values() for key in own.objects} | {*frames})
    models = without_repeats(models, entries, variants)
    plan = Plan(
        models=models,
        **request.model_dump(exclude={"models"}),
        fingerprint={},
        variants={name: variant.stored() for name, variant in variants.items()},
        variant_of={name: variant for name in models if (variant := entries[name].variant)},
    )
    return Planned(folder, plan, variants, Launcher(given, location), data)


def _models_on_loaders(
    entries: Mapping[str, Entry],
    request: Request,
    given: Assignments,
    location: ConfigLocation,
    variants: Mapping[str, Variant],
) -> tuple[dict[str, Entry], dict[str, Settings]]:
    """Puts the baseline first. It follows the common model, if there is just one."""
    if SINGLE_TASK in variants:
        raise PolytaskError(f"{SINGLE_TASK!r} is the baseline's name. Rename that variant.")
    options: Assignments = {"model": [request.models[0]]} if len(request.models) == 1 else {}
    common = values_of(config_for(options | given, location))
    compared = {name: entry for name, entry in entries.items() if name != SINGLE_TASK}
    if entries and not compared:
        raise PolytaskError(f"{SINGLE_TASK} is the baseline, which is always trained. Name a model that shares.")
    compared = compared or {common["model"]["name"]: Entry(None)}
    models = settings_for(compared, given, location, variants)
    return {SINGLE_TASK: Entry(None)} | compared, {SINGLE_TASK: baseline_settings(common)} | models


def _resumed(
    given: Assignments,
    request: Request,
    asked: Mapping[str, Any],
    location: ConfigLocation,
    frames: Mapping[str, Any],
    lock: ExitStack,
) -> Planned:
    """Takes the variants again only for their objects and `_target_`s. The metrics that are shown may change."""
    folder = Path(path_text(given.pop("resume"))).expanduser().absolute()
    if changed := request.model_fields_set - {"metrics"}:
        raise _cannot_change(min(changed))
    given = given | {"hydra.run.dir": [folder]}
    variants = read_variants(asked, on_loaders="network" in read_plan(folder).get("fingerprint", ()))
    plan = stored_plan(folder, given, location, variants)
    if others := [key for key in given if not is_hydra_key(key) and not plan.may_be_named_again(root_of(key))]:
        raise _cannot_change(others[0])
    if variants and {name: variant.stored() for name, variant in variants.items()} != plan.variants:
        raise _cannot_change("other variants")
    if not variants and any(OWN in stored.values() for stored in plan.variants.values()):
        raise PolytaskError("A variant of this comparison has objects of your own. Pass variants= again.")
    lock.enter_context(locked(folder))

    data = None if plan.on_loaders else prepare_once(folder, list(plan.models.values()), frames)
    stored = as_assignments(plan.fullest_settings, folder / "plan.json")
    plan = plan.model_copy(update={"metrics": request.metrics or plan.metrics})
    return Planned(folder, plan, variants, Launcher(stored | given, location), data)


def _cannot_change(key: str) -> PolytaskError:
    return PolytaskError(
        f"resume= takes no {key}. To add models, variants or seeds, repeat the command with hydra.run.dir=DIR."
    )


def _require_comparable(data: TableDataset, plan: Plan) -> None:
    if plan.metric:
        if not is_ranking_metric(plan.metric):
            raise PolytaskError(
                f"metric={plan.metric} is no ranking metric. Use ndcg@10, recall@10, mrr or gauc. To show it in the "
                f"table, set metrics=[{plan.metric}]."
            )
        require_defined(plan.metric, data, "metric")
    for target in data.schema.targets:
        predicts_one_mean = target.predicts_mean and len(target.main_columns) == 1
        if not (target.has_classes or predicts_one_mean or own_baseline(target) or target.label_shape):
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
