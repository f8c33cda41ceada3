"""The report of a comparison, and its tables, which the terminal shows too."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import count, listing
from polytask.metrics.figures import WEIGHTED, shown
from polytask.metrics.relations import alike_together
from polytask.report.page import Cell, Section, Table, write_page
from polytask.report.pictures import Picture, heat_map, intervals
from polytask.report.run import RunReport

MANY_TASKS = 12
OVERALL = "(all tasks)"
GAINS = (
    "Each model against its baseline, which shares nothing, on test rows. More is better. A bar is a 95% interval "
    "for both the seeds and the finite rows; if it clears zero, the model helps or hurts."
)
MODELS = (
    "The score is the mean over tasks of AUC, or of 1 - MSE / the label's variance. Delta-m is the mean relative gain, "
    "and MCV a metric's sum over tasks. A seesaw is one task's clear gain beside another's clear loss."
)
WEIGHTS = " Tasks that have weights are scored with them."


def _is_weighted(result: Mapping[str, Any]) -> bool:
    return bool(result["models"][result["recommended"]]["overall"]["metric"].startswith(WEIGHTED))


def signed(value: float | None) -> str:
    return (
        "-"
        if value is None
        else f"{value:+.4f}"
        if 0.00005 <= abs(value) < 1
        else f"{value:+,.0f}"
        if 100 <= abs(value) < 1e7
        else f"{value:+.3g}"
    )


def interval(figures: Mapping[str, Any]) -> str:
    return " to ".join(map(signed, figures["ci"])) if figures["ci"] else "-"


def by_task(result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """task: model: its figures."""
    models = result["models"]
    tasks = {
        task: {name: each["tasks"][task] for name, each in models.items()}
        for task in models[result["recommended"]]["tasks"]
    }
    return {OVERALL: {name: each["overall"] for name, each in models.items()}} | tasks


def model_table(result: Mapping[str, Any]) -> Table:
    rows = []
    for name, each in result["models"].items():
        change = "-" if each["delta_m"] is None else f"{each['delta_m']:+.2%}"
        verdicts = "{helps} / {hurts}".format(**each["verdicts"]) + " seesaw" * each["seesaw"]
        sums = ", ".join(f"{metric} {value:.5g}" for metric, value in each["mcv"].items())
        gains = ("", "") if each["baseline"] == name else (change, verdicts)
        rows.append([name, shown(each["val_score"]), *gains, sums, f"{each['parameters']:,}", f"{each['seconds']:.1f}"])
    score = "weighted val score" if _is_weighted(result) else "val score"
    return Table(["model", score, "delta-m", "helps / hurts", "MCV", "parameters", "seconds"], rows)


def group_items(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (f"Train {'together' if group['together'] else 'separately'}: {listing(group['tasks'], 12)}", group["command"])
        for group in result.get("groups", ())
    ]


def write_comparison(path: Path, result: Mapping[str, Any], detailed: str) -> None:
    """`detailed` is the model whose best run is shown in full."""
    models, run = result["models"], RunReport(Path(result["models"][detailed]["run_dir"]))
    folder = Path(models[result["recommended"]]["run_dir"]).relative_to(path.parent.parent)
    notes: list[str | tuple[str, str]] = [("The run to use:", str(folder))]
    notes += [f"{name} failed: {error}" for name, error in result["failed"].items()]
    sections = [
        Section("Gains", GAINS, [_gain_table(result)], list(_spreads(result))),
        Section("Models", MODELS + WEIGHTS * _is_weighted(result), [model_table(result)], items=notes),
        _affinity(result),
        *(replace(each, title=f"{each.title} ({detailed})") for each in run.details()),
        run.warnings(),
    ]
    title = f"polytask compare: {count(len(models), 'model')}, {count(result['seeds'], 'seed')}"
    write_page(path, f"{title}, data={run.record['settings']['data']['name']}", result["answer"], sections)


def _gain_table(result: Mapping[str, Any]) -> Table:
    bases, rows = {name: each["baseline"] for name, each in result["models"].items()}, []
    for task, figures in by_task(result).items():
        reach = 1.05 * max((abs(end) for each in figures.values() for end in each["ci"] or ()), default=0) or 1
        cells: list[str | Cell] = []
        for name, each in figures.items():
            mean = f"{each['metric']} {shown(each['mean'])}"
            if bases[name] == name or each["gain"] is None:
                cells.append(mean)
                continue
            bar = each["ci"] and (each["ci"][0] / reach, each["gain"] / reach, each["ci"][1] / reach)
            cells.append(
                Cell(f"{each['verdict']} {signed(each['gain'])}", each["verdict"], 0, bar, f"{interval(each)}\n{mean}")
            )
        rows.append([task, *cells])
    return Table(["task", *(name if base == name else f"{name}\nagainst {base}" for name, base in bases.items())], rows)


def _spreads(result: Mapping[str, Any]) -> Iterator[Picture]:
    for name, model in result["models"].items():
        for metric in model["mcv"] if model["baseline"] != name else ():
            known = [t for t in model["tasks"].values() if t["ci"] and t["metric"] == metric]
            if len(known) > MANY_TASKS:
                gains = np.array([[each["ci"][0], each["gain"], each["ci"][1]] for each in known])
                yield intervals(gains, f"{name} against {model['baseline']}: gain in {metric}.")


def _affinity(result: Mapping[str, Any]) -> Section:
    if not (found := result.get("affinity")):
        return Section("")
    order = alike_together(matrix := np.array(found["matrix"]))
    names = [found["tasks"][at] for at in order]
    text = f"The tasks' correlation under {found['model']}. The groups follow from it, and have not been trained."
    return Section(
        "Task relations", text, [], [Picture(heat_map(matrix[order][:, order], names, names, 1))], group_items(result)
    )
