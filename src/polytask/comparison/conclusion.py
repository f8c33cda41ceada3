"""compare.json: every model against its baseline, a recommendation, and the answer in a sentence."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.comparison.execution import status_of
from polytask.comparison.groups import affinity, suggest_groups
from polytask.comparison.plan import Plan
from polytask.comparison.verdicts import ModelRuns
from polytask.config.models import is_network, shares
from polytask.core.errors import PolytaskError, count
from polytask.core.files import write_json
from polytask.data.dataset import Dataset
from polytask.launch.sweep import job_error
from polytask.report.comparison import write_comparison
from polytask.run.reporting import warning_on_failure

FORMAT = 1


def conclude(folder: Path, plan: Plan, data: Dataset) -> dict[str, Any]:
    """A model that failed is left out, and so is one whose baseline did."""
    runs = {name: [folder / "runs" / run for run in plan.runs_of(name)] for name in plan.models}
    unfinished = ((name, run) for name in runs for run in runs[name] if status_of(run) != "finished")
    failed = {name: job_error(run) or "it did not finish." for name, run in unfinished}
    names = [name for name in runs if name not in failed and plan.baseline(name) not in failed]
    if not names:
        name, error = next(iter(failed.items()))
        raise PolytaskError(f"{name} failed: {error}")

    measured = {}
    for name in names:
        has_enough_seeds = plan.seeds > 1 or not is_network(plan.architecture(name))
        measured[name] = ModelRuns(data, runs[name], has_enough_seeds)
    models = {}
    for name in names:
        baseline = plan.baseline(name)
        models[name] = {"baseline": baseline, **measured[name].against(measured[baseline])}

    ranked = sorted(names, key=lambda name: _worst_last(models[name]["val_score"]))
    best = ranked[0]
    best_sharing = next((name for name in ranked if shares(plan.architecture(name))), None)
    result = {
        "format": FORMAT,
        "recommended": best,
        "answer": _answer(plan, models, best, best_sharing),
        "seeds": plan.seeds,
        "models": models,
        "failed": failed,
    }
    if best_sharing:
        with warning_on_failure("the groups of tasks"):
            _add_task_groups(result, folder, plan, data, best_sharing)
    write_json(folder / "compare.json", result)
    with warning_on_failure("report.html"):
        write_comparison(folder / "report.html", result, best_sharing or best)
    return result


def _worst_last(score: float | None) -> float:
    return math.inf if score is None else -score


def _add_task_groups(result: dict[str, Any], folder: Path, plan: Plan, data: Dataset, model: str) -> None:
    matrix = affinity(data, Path(result["models"][model]["run_dir"]))
    if matrix is not None:
        tasks = [task.name for task in data.schema.tasks]
        result["affinity"] = {"model": model, "tasks": tasks, "matrix": matrix.round(3).tolist()}
        result["groups"] = suggest_groups(folder, data, matrix, plan.models[model], plan.models[plan.baseline(model)])


def _answer(plan: Plan, models: Mapping[str, Any], best: str, sharing: str | None) -> str:
    best_is_baseline = plan.baseline(best) == plan.architecture(best)
    advice = f"{'Train separately, with' if best_is_baseline else 'Use'} {best}, the best on validation rows"
    if sharing is None:
        return f"{advice}; no model that shares was compared."
    found = models[sharing]
    overall = {"helps": "helps", "hurts": "hurts", "unclear": "makes no clear difference"}[found["overall"]["verdict"]]
    helps, hurts = found["verdicts"]["helps"], found["verdicts"]["hurts"]
    detail = f"is clearly better on {helps} of {count(len(found['tasks']), 'task')} and worse on {hurts}"
    return f"{advice}; on test rows sharing {overall} overall: against {found['baseline']}, {sharing} {detail}."
