"""Sets every model against its baseline, recommends one, and gives the answer in a sentence."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.comparison.plan import Plan
from polytask.comparison.task_sets import affinity, suggest_task_sets
from polytask.comparison.verdicts import ModelRuns
from polytask.core.errors import PolytaskError, count
from polytask.core.files import write_json
from polytask.learners.registry import LEARNERS, shares
from polytask.report.comparison import write_comparison
from polytask.run.folder import job_error, status_of
from polytask.run.reporting import warning_on_failure
from polytask.store.files import stamped
from polytask.tables.dataset import TableDataset


def conclude(folder: Path, plan: Plan, data: TableDataset, report: bool) -> dict[str, Any]:
    """Writes compare.json and the report. A model that failed is left out, and so is one whose baseline did."""
    runs = {name: [folder / "runs" / run for run in plan.runs_of(name)] for name in plan.models}
    unfinished = ((name, run) for name in runs for run in runs[name] if status_of(run) != "finished")
    failed = {name: job_error(run) or "it did not finish." for name, run in unfinished}
    names = [name for name in runs if name not in failed and plan.baseline(name) not in failed]
    if not names:
        name, error = next(iter(failed.items()))
        raise PolytaskError(f"{name} failed: {error}")

    measured = {}
    for name in names:
        has_enough_seeds = plan.seeds > 1 or not LEARNERS[plan.architecture(name)].varies_with_seed
        measured[name] = ModelRuns(data, runs[name], has_enough_seeds, bool(plan.folds), plan.metric)
    models = {}
    for name in names:
        baseline = plan.baseline(name)
        models[name] = {"baseline": baseline, **measured[name].against(measured[baseline])}

    ranked = sorted(names, key=lambda name: _worst_last(models[name]["val_score"]))
    best = ranked[0]
    best_sharing = next((name for name in ranked if shares(plan.architecture(name))), None)
    disagreement = _disagreement(models, measured, best)
    split = plan.fullest_settings.data["split"]
    result = {
        **stamped("compare.json", {}),
        "recommended": best,
        "answer": " ".join(filter(None, [_answer(plan, models, best, best_sharing), disagreement])),
        "disagreement": disagreement,
        "split": {"by": split["by"], "column": split["column"], "folds": plan.folds},
        "seeds": plan.seeds,
        "models": models,
        "failed": failed,
    }
    if best_sharing and report:
        with warning_on_failure("the groups of tasks"):
            _add_task_sets(result, folder, plan, data, best_sharing)
    write_json(folder / "compare.json", result)
    if report:
        with warning_on_failure("report.html"):
            write_comparison(folder / "report.html", result, best_sharing or best)
    return result


def _worst_last(score: float | None) -> float:
    return math.inf if score is None else -score


def _add_task_sets(result: dict[str, Any], folder: Path, plan: Plan, data: TableDataset, model: str) -> None:
    matrix = affinity(data, Path(result["models"][model]["run_dir"]))
    if matrix is not None:
        tasks = [task.name for task in data.schema.tasks]
        result["affinity"] = {"model": model, "tasks": tasks, "matrix": matrix.round(3).tolist()}
        result["groups"] = suggest_task_sets(
            folder, data, matrix, plan.models[model], plan.models[plan.baseline(model)]
        )


def _answer(plan: Plan, models: Mapping[str, Any], best: str, sharing: str | None) -> str:
    best_is_baseline = plan.baseline(best) == plan.architecture(best)
    chosen_on, judged_on = ("out-of-fold rows", "on those rows") if plan.folds else ("validation rows", "on test rows")
    advice = f"{'Train separately, with' if best_is_baseline else 'Use'} {best}, the best on {chosen_on}"
    if sharing is None:
        return f"{advice}; no model that shares was compared with its own baseline."
    found = models[sharing]
    overall = {"helps": "helps", "hurts": "hurts", "unclear": "makes no clear difference"}[found["overall"]["verdict"]]
    helps, hurts = found["verdicts"]["helps"], found["verdicts"]["hurts"]
    detail = f"is clearly better on {helps} of {count(len(found['tasks']), 'task')} and worse on {hurts}"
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
