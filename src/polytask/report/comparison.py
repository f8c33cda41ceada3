"""Makes the report of a comparison, and its tables, which the terminal shows too."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import count, listing
from polytask.metrics.relations import alike_together
from polytask.metrics.values import WEIGHTED, shown
from polytask.report.page import Cell, Section, Table, write_page
from polytask.report.pictures import Picture, heat_map, intervals
from polytask.report.run import RunReport

MANY_TASKS = 12
OVERALL = "(all tasks)"
GAINS = (
    "Each model against its baseline, which shares nothing. More is better. A bar is a 95% interval for both the seeds "
    "and the finite data; if it clears zero, the model helps or hurts."
)
MODELS = (
    "The score is the mean over tasks of AUC, or of 1 - the error / that of the best constant. Delta-m is the mean relative gain, "
    "and MCV a metric's sum over tasks. A seesaw is one task's clear gain beside another's clear loss."
)
WEIGHTS = " Tasks that have weights are scored with them."


def _is_weighted(result: Mapping[str, Any]) -> bool:
    return bool(result["models"][result["recommended"]]["overall"]["metric"].startswith(WEIGHTED))


def _judged_rows(result: Mapping[str, Any]) -> str:
    return "out-of-fold rows" if result["split"]["folds"] else "test rows"


def basis(result: Mapping[str, Any]) -> str:
    """Says how the rows were split, what the gains rest on, and whether that is too little."""
    split, model = result["split"], result["models"][result["recommended"]]
    how = "at random" if split["by"] == "random" else f"by {split['by']} ({split['column']})"
    folds = f", in {split['folds']} folds" if split["folds"] else ""
    sentences = [f"The rows were split {how}{folds}."]
    if counts := model["overall"]["counts"]:
        units = "".join(f" in {counts[name]:,} {name}" for name in ("groups", "blocks") if name in counts)
        sentences.append(f"The gains rest on {counts['rows']:,} {_judged_rows(result)}{units}.")
    flagged = {task: lacks for task, scores in model["tasks"].items() if (lacks := _too_few(scores))}
    if flagged:
        lacking = " or ".join(dict.fromkeys(name for lacks in flagged.values() for name in lacks))
        tasks = (
            "any task"
            if len(flagged) == len(model["tasks"])
            else f"{count(len(flagged), 'task')}: {listing(flagged, 5)}"
        )
        sentences.append(f"There are too few {lacking} to trust a verdict on {tasks}.")
    return " ".join(sentences)


def _too_few(scores: Mapping[str, Any]) -> list[str]:
    return list(scores["counts"]["too_few"]) if scores["counts"] else []


def _counts_cell(scores: Mapping[str, Any], is_overall: bool) -> Cell:
    """Shows what a gain rests on. The overall score is flagged if any task is."""
    sizes = [f"{size:,} {name}" for name, size in (scores["counts"] or {}).items() if name != "too_few"]
    lacks = _too_few(scores)
    detail = [*sizes[1:], *(["some tasks have " * is_overall + f"too few {' or '.join(lacks)}"] if lacks else [])]
    return Cell(sizes[0] if sizes else "-", css_class="hurts" if lacks else "", detail="\n".join(detail))


def signed(value: float | None) -> str:
    if value is None:
        return "-"
    if 0.00005 <= abs(value) < 1:
        return f"{value:+.4f}"
    if 100 <= abs(value) < 1e7:
        return f"{value:+,.0f}"
    return f"{value:+.3g}"


def interval(scores: Mapping[str, Any]) -> str:
    return " to ".join(map(signed, scores["ci"])) if scores["ci"] else "-"


def by_task(result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns each model's scores for each task, with those for all tasks together first."""
    models = result["models"]
    scores = {OVERALL: {name: model["overall"] for name, model in models.items()}}
    for task in models[result["recommended"]]["tasks"]:
        scores[task] = {name: model["tasks"][task] for name, model in models.items()}
    return scores


def gain_lines(result: Mapping[str, Any]) -> Table:
    """Makes a line for each task and model. With many tasks, it keeps only those for all tasks together."""
    overall, *tasks = by_task(result).items()
    rows = []
    for task, by_model in [overall, *tasks] if len(tasks) <= MANY_TASKS else [overall]:
        for index, (name, scores) in enumerate(by_model.items()):
            title = f"{task} {scores['metric']}" if index == 0 else ""
            is_baseline = result["models"][name]["baseline"] == name
            gain = ("", "", "") if is_baseline else (signed(scores["gain"]), interval(scores), scores["verdict"])
            rows.append((title, name, shown(scores["mean"]), *gain))
    return Table((_judged_rows(result), "model", "mean", "gain", "95% interval", "verdict"), rows)


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def model_table(result: Mapping[str, Any]) -> Table:
    rows = []
    for name, model in result["models"].items():
        change = "-" if model["delta_m"] is None else f"{model['delta_m']:+.2%}"
        verdicts = "{helps} / {hurts}".format(**model["verdicts"]) + (" seesaw" if model["seesaw"] else "")
        gains = ("", "") if model["baseline"] == name else (change, verdicts)
        sums = ", ".join(f"{metric} {value:.5g}" for metric, value in model["mcv"].items())
        cost = (f"{model['parameters']:,}", f"{model['seconds']:.1f}")
        rows.append([name, *(_score(model[key]) for key in ("val_score", "test_score")), *gains, sums, *cost])
    weighted = "weighted " * _is_weighted(result)
    scores = [f"{weighted}{rows} score" for rows in ("cv" if result["split"]["folds"] else "val", "test")]
    return Table(["model", *scores, "delta-m", "helps / hurts", "MCV", "parameters", "seconds"], rows)


def task_set_items(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns a sentence for each suggested set of tasks, and the command that trains it."""
    return [
        (
            f"Train {'together' if task_set['together'] else 'separately'}: {listing(task_set['tasks'], 12)}",
            task_set["command"],
        )
        for task_set in result.get("groups", ())
    ]


def write_comparison(path: Path, result: Mapping[str, Any], detailed: str) -> None:
    """Writes the page, which shows the best run of the model `detailed` in full."""
    models = result["models"]
    run = RunReport(Path(result["models"][detailed]["run_dir"]))
    folder = Path(models[result["recommended"]]["run_dir"]).relative_to(path.parent.parent)
    notes: list[str | tuple[str, str]] = [("The run to use:", str(folder))]
    notes += [f"{name} failed: {error}" for name, error in result["failed"].items()]
    sections = [
        Section("Gains", f"{basis(result)} {GAINS}", [_gain_table(result)], list(_gain_pictures(result))),
        Section("Models", MODELS + WEIGHTS * _is_weighted(result), [model_table(result)], items=notes),
        _task_relations(result),
        *(replace(section, title=f"{section.title} ({detailed})") for section in run.details()),
        run.warnings(),
    ]
    title = f"polytask compare: {count(len(models), 'model')}, {count(result['seeds'], 'seed')}"
    write_page(path, f"{title}, data={run.record['settings']['data']['name']}", result["answer"], sections)


def _gain_table(result: Mapping[str, Any]) -> Table:
    baselines = {name: model["baseline"] for name, model in result["models"].items()}
    rows: list[list[str | Cell]] = []
    for task, by_model in by_task(result).items():
        ends = [abs(end) for scores in by_model.values() for end in scores["ci"] or ()]
        scale = 1.05 * max(ends, default=0) or 1  # one for all bars of a row
        gains = (_gain_cell(scores, baselines[name] == name, scale) for name, scores in by_model.items())
        rows.append([task, _counts_cell(by_model[result["recommended"]], is_overall=not rows), *gains])
    titles = (name if baseline == name else f"{name}\nagainst {baseline}" for name, baseline in baselines.items())
    return Table(["task", "rests on", *titles], rows)


def _gain_cell(scores: Mapping[str, Any], is_baseline: bool, scale: float) -> str | Cell:
    mean = f"{scores['metric']} {shown(scores['mean'])}"
    if is_baseline or scores["gain"] is None:
        return mean
    bar = None
    if scores["ci"]:
        low, high = scores["ci"]
        bar = (low / scale, scores["gain"] / scale, high / scale)
    text = f"{scores['verdict']} {signed(scores['gain'])}"
    return Cell(text, css_class=scores["verdict"], bar=bar, detail=f"{interval(scores)}\n{mean}")


def _gain_pictures(result: Mapping[str, Any]) -> Iterator[Picture]:
    """Draws the gains where the tasks are too many for the table to show a pattern."""
    for name, model in result["models"].items():
        if model["baseline"] == name:
            continue
        for metric in model["mcv"]:
            tasks = [task for task in model["tasks"].values() if task["ci"] and task["metric"] == metric]
            if len(tasks) > MANY_TASKS:
                gains = np.array([[task["ci"][0], task["gain"], task["ci"][1]] for task in tasks])
                yield intervals(gains, f"{name} against {model['baseline']}: gain in {metric}.")


def _task_relations(result: Mapping[str, Any]) -> Section:
    affinity = result.get("affinity")
    if not affinity:
        return Section("")
    matrix = np.array(affinity["matrix"])
    order = alike_together(matrix)
    names = [affinity["tasks"][index] for index in order]
    picture = Picture(heat_map(matrix[order][:, order], names, names, 1))
    text = f"The tasks' correlation under {affinity['model']}. The groups follow from it, and have not been trained."
    return Section("Task relations", text, pictures=[picture], items=task_set_items(result))
