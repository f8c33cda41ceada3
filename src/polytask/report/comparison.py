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
from polytask.report.paper import explanation, judged_rows, paper_table, percent
from polytask.report.pictures import Picture, heat_map, intervals
from polytask.report.run import RunReport
from polytask.training.targets import TARGET

MANY_TASKS = 12
MANY_LINES = 36
OVERALL = "(all tasks)"
GAINS = (
    "Each model against its baseline, which shares nothing. More is better. A bar is a 95% interval for the seeds and, "
    "where it says what it rests on, the finite data; if it clears zero, the model helps or hurts."
)
SCORE = "The score is the mean over tasks of AUC, or of 1 - the error / that of the best constant. "
MODELS = "MCV is a metric's sum over tasks. A seesaw is one task's clear gain beside another's clear loss."
TRANSFER = (
    "A small layer was trained for the task of each row, and the head of each column's task refitted on it. A cell is "
    "the share of that task's held-out gain which this gives. The groups follow from it, and have not been trained."
)
WEIGHTS = " Tasks that have weights are scored with them."


def _is_weighted(result: Mapping[str, Any]) -> bool:
    return bool(result["models"][result["recommended"]]["overall"]["metric"].startswith(WEIGHTED))


def basis(result: Mapping[str, Any]) -> str:
    """Says how the rows were split, what the gains rest on, and whether that is too little."""
    split, model = result["split"], result["models"][result["recommended"]]
    if not split:  # the user's loaders have split them
        return _too_few_sentence(model)
    how = "at random" if split["by"] == "random" else f"by {split['by']} ({split['column']})"
    folds = f", in {split['folds']} folds" if split["folds"] else ""
    sentences = [f"The rows were split {how}{folds}."]
    if counts := model["overall"]["counts"]:
        units = "".join(f" in {counts[name]:,} {name}" for name in ("groups", "blocks") if name in counts)
        sentences.append(f"The gains rest on {counts['rows']:,} {judged_rows(result)}{units}.")
    return " ".join([*sentences, _too_few_sentence(model)]).strip()


def _too_few_sentence(model: Mapping[str, Any]) -> str:
    flagged = {task: lacks for task, scores in model["tasks"].items() if (lacks := _too_few(scores))}
    if not flagged:
        return ""
    lacking = " or ".join(dict.fromkeys(name for lacks in flagged.values() for name in lacks))
    tasks = (
        "any task" if len(flagged) == len(model["tasks"]) else f"{count(len(flagged), 'task')}: {listing(flagged, 5)}"
    )
    return f"There are too few {lacking} to trust a verdict on {tasks}."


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
    """Makes a line for each task and model but the baselines. Of many, it keeps only those for all tasks together."""
    compared = [name for name, model in result["models"].items() if model["baseline"] != name]
    overall, *tasks = by_task(result).items()
    are_few = len(tasks) <= MANY_TASKS and len(tasks) * len(compared) <= MANY_LINES
    rows = []
    for task, by_model in [overall] * bool(result["split"]) + tasks * are_few:  # on loaders, the first is Δm
        for index, name in enumerate(compared):
            scores = by_model[name]
            title = f"{task} {scores['metric']}" if index == 0 else ""
            rows.append((title, name, signed(scores["gain"]), interval(scores), scores["verdict"]))
    return Table((judged_rows(result), "model", "gain", "95% interval", "verdict"), rows)


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def model_table(result: Mapping[str, Any], with_sums: bool = False) -> Table:
    """Has what the other tables have not. On loaders, the score that chooses is Δm on the validation rows."""
    scores: dict[str, list[str]] = {}
    models, chosen_on = result["models"], result["chosen_on"]
    if result["split"]:
        for split, key in ((chosen_on, "val_score"), ("test", "test_score")):
            scores[f"{'weighted ' * _is_weighted(result)}{split} score"] = [_score(own[key]) for own in models.values()]
    elif chosen_on != result["judged_on"]:
        scores["val Δm"] = [
            "" if own["baseline"] == name else percent(own["val_score"]) for name, own in models.items()
        ]
    rows = []
    for at, (name, model) in enumerate(models.items()):
        verdicts = "{helps} / {hurts}".format(**model["verdicts"]) + (" seesaw" if model["seesaw"] else "")
        sums = [", ".join(f"{metric} {value:.5g}" for metric, value in model["mcv"].items())] * with_sums
        cost = (f"{model['parameters']:,}", f"{model['seconds']:.1f}")
        rows.append([name, *(own[at] for own in scores.values()), verdicts * (model["baseline"] != name), *sums, *cost])
    return Table(["model", *scores, "helps / hurts", *["MCV"] * with_sums, "parameters", "seconds"], rows)


def task_set_items(result: Mapping[str, Any]) -> list[str | tuple[str, str]]:
    """Returns a sentence for each suggested set of tasks, with the command that trains it if there is one."""
    items: list[str | tuple[str, str]] = []
    for task_set in result.get("groups", ()):
        text = f"Train {'together' if task_set['together'] else 'separately'}: {listing(task_set['tasks'], 12)}"
        items.append((text, task_set["command"]) if task_set["command"] else text)
    grouped = {task for task_set in result.get("groups", ()) for task in task_set["tasks"]}
    if grouped and (others := [task for task in result["affinity"]["tasks"] if task not in grouped]):
        items.append(f"The transfer could not be measured for: {listing(others, 12)}")
    return items


def _best_runs(model: Mapping[str, Any]) -> list[Path]:
    return [Path(run) for run in ([model["run_dir"]] if model["run_dir"] else model["run_dirs"].values())]


def write_comparison(path: Path, result: Mapping[str, Any], detailed: str) -> None:
    """Writes the page, which shows the best run of the model `detailed` in full."""
    models = result["models"]
    run = RunReport(_best_runs(models[detailed])[0])
    folders = (folder.relative_to(path.parent.parent) for folder in _best_runs(models[result["recommended"]]))
    notes: list[str | tuple[str, str]] = [("The run to use:", str(folder)) for folder in folders]
    notes += [f"{name} failed: {error}" for name, error in result["failed"].items()]
    of_models = SCORE * bool(result["split"]) + MODELS + WEIGHTS * _is_weighted(result)
    sections = [
        Section("Gains", f"{basis(result)} {GAINS}", [_gain_table(result)], list(_gain_pictures(result))),
        Section(
            "Metrics", f"{explanation(result)} Also in table.csv and table.tex.", [paper_table(result, MANY_LINES)]
        ),
        Section("Models", of_models, [model_table(result, with_sums=True)], items=notes),
        _task_relations(result),
        *(replace(section, title=f"{section.title} ({detailed})") for section in run.details()),
        run.warnings(),
    ]
    title = f"polytask compare: {count(len(models), 'model')}, {count(result['seeds'], 'seed')}"
    data = run.record["settings"]["data"]
    write_page(path, f"{title}, data={data.get(TARGET) or data['name']}", result["answer"], sections)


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
    order = alike_together((matrix + matrix.T) / 2)
    names = [affinity["tasks"][index] for index in order]
    picture = Picture(heat_map(matrix[order][:, order], names, names, 1))
    return Section("Task relations", TRANSFER, pictures=[picture], items=task_set_items(result))
