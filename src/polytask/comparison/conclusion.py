"""compare.json: every model against its baseline, a recommendation, and the answer in a sentence."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.comparison.execution import status_of
from polytask.comparison.groups import affinity, suggest_groups
from polytask.comparison.plan import Plan
from polytask.comparison.verdicts import Entrant
from polytask.config.families import baseline_of, is_network
from polytask.core.errors import PolytaskError, count
from polytask.core.files import write_json
from polytask.data.dataset import Dataset
from polytask.report.comparison import write_comparison
from polytask.run.describing import dispensable

FORMAT = 1


def conclude(folder: Path, plan: Plan, data: Dataset) -> dict[str, Any]:
    """A model that failed is left out, and so is one whose baseline did."""
    runs = {name: [folder / "runs" / key for key in plan.runs_of(name)] for name in plan.models}
    failed = {name: _error(run) for name in runs for run in runs[name] if status_of(run) != "finished"}
    names = [name for name in runs if not {name, plan.baseline(name)} & failed.keys()]
    if not names:
        raise PolytaskError("{} failed: {}".format(*next(iter(failed.items()))))
    entrants = {name: Entrant(data, runs[name], plan.seeds > 1 or not is_network(name)) for name in names}
    models = {
        name: {"baseline": (base := plan.baseline(name)), **entrants[name].against(entrants[base])} for name in names
    }
    ranked = sorted(names, key=lambda name: math.inf if (score := models[name]["val_score"]) is None else -score)
    sharing = next((name for name in ranked if baseline_of(name) not in (None, name)), None)
    result = {"format": FORMAT, "recommended": ranked[0], "answer": _answer(models, ranked[0], sharing)}
    result |= {"seeds": plan.seeds, "models": models, "failed": failed}
    with dispensable("the groups of tasks"):
        if sharing and (matrix := affinity(data, Path(models[sharing]["run_dir"]))) is not None:
            tasks = [task.name for task in data.schema.tasks]
            result["affinity"] = {"model": sharing, "tasks": tasks, "matrix": matrix.round(3).tolist()}
            result["groups"] = suggest_groups(
                folder, data, matrix, plan.models[sharing], plan.models[plan.baseline(sharing)]
            )
    write_json(folder / "compare.json", result)
    with dispensable("report.html"):
        write_comparison(folder / "report.html", result, sharing or ranked[0])
    return result


def _error(run: Path) -> str:
    return (
        (run / "error.txt").read_text("utf-8").partition("\n")[0]
        if (run / "error.txt").exists()
        else "it did not finish."
    )


def _answer(models: Mapping[str, Any], best: str, sharing: str | None) -> str:
    advice = f"{'Train separately, with' if baseline_of(best) == best else 'Use'} {best}, the best on validation rows"
    if sharing is None:
        return f"{advice}; no model that shares was compared."
    found = models[sharing]
    overall = {"helps": "helps", "hurts": "hurts", "unclear": "makes no clear difference"}[found["overall"]["verdict"]]
    helps, hurts = (found["verdicts"][verdict] for verdict in ("helps", "hurts"))
    detail = f"is clearly better on {helps} of {count(len(found['tasks']), 'task')} and worse on {hurts}"
    return f"{advice}; on test rows sharing {overall} overall: against {found['baseline']}, {sharing} {detail}."
