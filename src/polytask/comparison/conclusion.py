"""Sets every model against its baseline, recommends one, and gives the answer in a sentence."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.comparison.columns import chosen_metrics
from polytask.comparison.loader_runs import LoaderRuns, choosing_split, judged_split
from polytask.comparison.measuring import offered_metrics
from polytask.comparison.on_loaders import Rehearsal
from polytask.comparison.plan import SINGLE_TASK, Plan
from polytask.comparison.setup import Setup
from polytask.comparison.single_task import SingleTaskModels
from polytask.comparison.task_sets import suggested_task_sets, write_configs
from polytask.comparison.transfer_rows import loader_rows, table_rows
from polytask.comparison.verdicts import ModelRuns
from polytask.core.errors import PolytaskError, count, unshown_warnings
from polytask.core.files import atomic, write_json
from polytask.learners.registry import LEARNERS, shares
from polytask.metrics.transfer import transfer
from polytask.predictor import load
from polytask.report.comparison import write_comparison
from polytask.report.paper import SPLIT_TITLES, as_csv, as_latex
from polytask.run.folder import job_error, status_of
from polytask.run.reporting import RELATED_TASKS, warning_on_failure
from polytask.run.runner import run_planned
from polytask.store.files import stamped
from polytask.tables.dataset import TableDataset


def conclude(setup: Setup, report: bool) -> dict[str, Any]:
    """Writes compare.json, the tables and the report. A model that failed is left out, and so is one whose baseline did."""
    folder, plan, data = setup.folder, setup.plan, setup.data
    runs = {name: [folder / "runs" / run for run in own] for name, own in setup.runs.items()}
    unfinished = ((name, run) for name in runs for run in runs[name] if status_of(run) != "finished")
    failed = {name: job_error(run) or "it did not finish." for name, run in unfinished}
    runs = {name: own for name, own in runs.items() if name not in failed and plan.baseline(name) not in failed}
    if not runs:
        name, error = next(iter(failed.items()))
        raise PolytaskError(f"{name} failed: {error}")

    found = _on_table(plan, data, runs) if isinstance(data, TableDataset) else _on_loaders(plan, data, runs)
    ranked = _ranked(found["models"])
    best, sharing = ranked[0], next((name for name in ranked if _shares(plan, name)), None)
    result = {
        **stamped("compare.json", {}),
        "recommended": best,
        "answer": " ".join(filter(None, [_answer(plan, found, best, sharing), found["disagreement"]])),
        "seeds": plan.seeds,
        **found,
        "failed": failed,
    }
    if sharing:
        with warning_on_failure("the groups of tasks"):
            _add_task_sets(result, setup, sharing, report)
    write_json(folder / "compare.json", result)
    if report:
        for name, text in (("table.csv", as_csv(result)), ("table.tex", as_latex(result))):
            with warning_on_failure(name), atomic(folder / name) as scratch:
                scratch.write_text(text, "utf-8")
        with warning_on_failure("report.html"):
            write_comparison(folder / "report.html", result, sharing or best)
    return result


def _on_table(plan: Plan, data: TableDataset, runs: Mapping[str, Sequence[Path]]) -> dict[str, Any]:
    chosen = chosen_metrics(plan.metrics, offered_metrics(data.schema))
    measured = {}
    for name in runs:
        has_enough_seeds = plan.seeds > 1 or not LEARNERS[plan.architecture(name)].varies_with_seed
        measured[name] = ModelRuns(data, runs[name], has_enough_seeds, bool(plan.folds), plan.metric, chosen)
    models = {}
    for name in runs:
        baseline = plan.baseline(name)
        models[name] = {"baseline": baseline, **measured[name].against(measured[baseline])}
    split = plan.common_settings.data["split"]
    return {
        "disagreement": _disagreement(models, measured, _ranked(models)[0]),
        "split": {"by": split["by"], "column": split["column"], "folds": plan.folds},
        "chosen_on": "cv" if plan.folds else "val",
        "judged_on": "cv" if plan.folds else "test",
        "models": models,
    }


def _on_loaders(plan: Plan, rehearsal: Rehearsal, runs: Mapping[str, Sequence[Path]]) -> dict[str, Any]:
    data, columns = rehearsal.data, rehearsal.columns(plan)
    tasks = [stated.name for stated in data.tasks]
    alone = {task: runs[SINGLE_TASK][at * plan.seeds : (at + 1) * plan.seeds] for at, task in enumerate(tasks)}
    measured = {
        name: LoaderRuns(data, columns, alone if name == SINGLE_TASK else dict.fromkeys(tasks, own))
        for name, own in runs.items()
    }
    return {
        "disagreement": None,
        "split": None,
        "chosen_on": choosing_split(data),
        "judged_on": judged_split(data),
        "models": {
            name: {"baseline": SINGLE_TASK, **own.against(measured[SINGLE_TASK])} for name, own in measured.items()
        },
    }


def model_of(setup: Setup, result: Mapping[str, Any], name: str) -> Any:
    """Loads a model's best run. On loaders, the baseline has one for each task."""
    entry = result["models"][name]
    if not setup.plan.on_loaders:
        return load(entry["run_dir"], setup.plan.fullest_settings.scoring_device)

    def finished(run: str) -> Any:
        with unshown_warnings():
            return run_planned(setup.runs[name][Path(run).name], Path(run), Console(quiet=True))

    if entry["run_dir"]:
        return finished(entry["run_dir"])
    return SingleTaskModels({task: finished(run) for task, run in entry["run_dirs"].items()})


def _shares(plan: Plan, name: str) -> bool:
    return plan.baseline(name) != name and shares(model := plan.architecture(name)) and bool(LEARNERS[model].baseline)


def _ranked(models: Mapping[str, Any]) -> list[str]:
    return sorted(models, key=lambda name: _worst_last(models[name]["val_score"]))


def _worst_last(score: float | None) -> float:
    return math.inf if score is None else -score


def _add_task_sets(result: dict[str, Any], setup: Setup, model: str, with_configs: bool) -> None:
    plan, data = setup.plan, setup.data
    schema = data.schema if isinstance(data, TableDataset) else data.data.schema
    if not 1 < len(tasks := [task.name for task in schema.tasks]) <= RELATED_TASKS:
        return
    if isinstance(data, TableDataset):
        measured = transfer(table_rows(data))
    else:
        measured = transfer(loader_rows(data.data, model_of(setup, result, model).network))
    task_sets = suggested_task_sets(schema, measured)
    commands: Sequence[str | None] = [None] * len(task_sets)
    if with_configs and isinstance(data, TableDataset):
        commands = write_configs(setup.folder, data, task_sets, plan.models[model], plan.models[plan.baseline(model)])
    result["affinity"] = {"model": model, "tasks": tasks, "matrix": measured.shares.round(3).tolist()}
    result["groups"] = [
        {"tasks": [tasks[index] for index in indices], "together": together, "command": command}
        for (indices, together), command in zip(task_sets, commands, strict=True)
    ]


def _answer(plan: Plan, result: Mapping[str, Any], best: str, sharing: str | None) -> str:
    models, chosen_on = result["models"], SPLIT_TITLES[result["chosen_on"]]
    best_is_baseline = plan.baseline(best) in (best, plan.architecture(best))
    is_same = result["judged_on"] == result["chosen_on"]
    judged_on = "on those rows" if is_same else f"on {SPLIT_TITLES[result['judged_on']]}"
    advice = f"{'Train separately, with' if best_is_baseline else 'Use'} {best}, the best on {chosen_on}"
    if sharing is None:
        return f"{advice}; no model that shares was compared with its own baseline."
    found = models[sharing]
    overall = {"helps": "helps", "hurts": "hurts", "unclear": "makes no clear difference"}[found["overall"]["verdict"]]
    helps, hurts = found["verdicts"]["helps"], found["verdicts"]["hurts"]
    detail = f"is clearly better on {helps} of {count(len(found['tasks']), 'task')} and worse on {hurts}"
    if sharing in plan.variant_of:  # it may differ from its baseline in more than sharing
        return f"{advice}; {judged_on}, {sharing} {overall} overall: against {found['baseline']}, it {detail}."
    return f"{advice}; {judged_on}, sharing {overall} overall: against {found['baseline']}, {sharing} {detail}."


def _disagreement(models: Mapping[str, Any], measured: Mapping[str, ModelRuns], best: str) -> str | None:
    """Returns a sentence if the test rows would have chosen another model."""
    other = min(models, key=lambda name: (_worst_last(models[name]["test_score"]), name != best))
    if other == best:
        return None
    theirs, ours = (f"{models[name]['test_score']:.4f}" for name in (other, best))
    is_clear = measured[other].on_test_rows(measured[best])["verdict"] == "helps"
    weight = "by more than chance" if is_clear else "though that may be chance"
    return f"The test rows disagree: there {other} scores higher than {best} ({theirs} against {ours}), {weight}."
