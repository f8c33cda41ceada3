"""The report of one run, made from what its folder holds."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import count, listing
from polytask.metrics.values import (
    all_metrics,
    has_weights,
    main_metric_of,
    main_value,
    shown,
    with_weighted_rows,
    with_weights,
)
from polytask.report.calibration import calibration_section
from polytask.report.columns import column_sections
from polytask.report.curves import Histories, training_sections
from polytask.report.learned import CAPTIONS, read_learned
from polytask.report.page import Cell, Section, Table, write_page
from polytask.report.pictures import Picture, heat_map
from polytask.schema import Schema

SHOWN_FITS = 4
ADVICE = "One run cannot tell whether sharing helps: polytask compare sets it beside separate models."


class RunReport:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record, self.metrics, model = (
            json.loads((folder / name).read_text("utf-8")) for name in ("run.json", "metrics.json", "model/model.json")
        )
        self.schema = Schema.model_validate(model["schema"])
        self.split = "test" if any(task["rows"] for task in self.metrics["test"].values()) else "val"
        self.history = Histories(folder, list(self.metrics["train"]["best_epochs"]))

    def write(self) -> None:
        settings = self.record["settings"]
        title = " ".join(f"{key}={settings[key]['name']}" for key in ("model", "strategy", "weighting", "data"))
        sections = [self._scores(), *self.details(), *self.relations(), self.warnings()]
        write_page(self.folder / "report.html", f"polytask run: {title}", self._answer(), sections)

    def _answer(self) -> str:
        name, tasks, summary = self.record["settings"]["model"]["name"], *self._split_metrics()
        scored = {task: each for task, each in tasks.items() if main_value(each) is not None}
        if not scored:
            return f"{name} is trained, but no held-out rows can score it."
        rows = "test" if self.split == "test" else "validation"
        if len(scored) <= 4:
            each = (
                f"{_weighted(t)}{main_metric_of(t).upper()} {main_value(t):.3f} on {task}" for task, t in scored.items()
            )
            return f"On {rows} rows, {name} reaches {listing(each)}."
        pooled = main_value(summary["pooled"]) if "rows" in summary.get("pooled", {}) else None
        whole = "" if pooled is None else f", and {pooled:.3f} over all rows together"
        main = " or ".join(sorted({main_metric_of(each).upper() for each in scored.values()}))
        mean = f"a mean {_weighted(summary)}{main} of {with_weights(summary)['score']:.3f}"
        return f"On {rows} rows, {name} has {mean} on {len(scored)} tasks{whole}."

    def _split_metrics(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.metrics[self.split], self.metrics["summary"][self.split]

    def _scores(self) -> Section:
        tasks, summary = self._split_metrics()
        pooled = summary.get("pooled", {})
        rows = [(f"{k} (pooled)", v) for k, v in ({"all rows": pooled} if "rows" in pooled else pooled).items()]
        rows = list(with_weighted_rows([*rows, *tasks.items()]))
        names = [name for name in all_metrics() if any(each.get(name) is not None for _, each in rows)]
        cells = [[task, *(shown(t[n]) if n in t else "" for n in names), f"{t['rows']:,}"] for task, t in rows]
        return Section("Scores", ADVICE, [Table(["task", *names, "rows"], cells)])

    def details(self) -> Iterator[Section]:
        learning, *rest = training_sections(self.history, list(self.metrics["val"]))
        yield learning
        yield calibration_section(self.schema, self.folder / "predictions" / f"{self.split}.parquet")
        yield from column_sections(self.metrics)
        yield from rest
        if meta := self.metrics.get("meta"):
            scores = [[f"{key} adapting", shown(meta[key]["score"])] for key in ("before", "after")]
            text = f"{count(len(meta['tasks']), 'task')} that took no part in training, from {meta['shots']} rows each."
            yield Section("Held-out tasks", text, [Table(["", "AUC or R2 over all their rows"], scores)])
        if continual := self.metrics.get("continual"):
            yield _continual(continual)
        for name, steps in self.metrics.get("rounds", {}).items():
            cells = [list(map(shown, step.values())) for step in steps]
            yield Section("Rounds", tables=[Table([name, *list(steps[0])[1:]], cells)])

    def relations(self) -> Iterator[Section]:
        for fit in read_learned(self.folder / "learned")[:SHOWN_FITS]:
            folder, items = self.folder / "learned" / fit["folder"], []
            if len(fit["groups"]) > 1:
                items += [f"Alike: {listing(group)}." for group in fit["groups"] if len(group) > 1]
                if alone := [group[0] for group in fit["groups"] if len(group) == 1]:
                    items.append(f"Like no other task: {listing(alone)}.")
            if "outliers" in fit:
                items.append(f"{count(len(fit['outliers']), 'outlier task')}: {listing(fit['outliers']) or 'none'}.")
            pictures = [
                Picture((folder / f"{name}.svg").read_text("utf-8"), CAPTIONS[name]) for name in fit["pictures"]
            ]
            caption = "The cosine between two tasks' gradients. Below 0 they pull apart."
            pictures += self.history.pictures(caption, self.history.lines("cosine/"))
            title = f"Task relations: {fit['label']}" if fit["label"] else "Task relations"
            yield Section(title, pictures=pictures, items=items)

    def warnings(self) -> Section:
        return Section("Warnings about the data", items=list(dict.fromkeys(self.record["warnings"])))


def _weighted(scores: Mapping[str, Any]) -> str:
    return "weighted " if has_weights(scores) else ""


def _continual(report: Mapping[str, Any]) -> Section:
    title = "What was remembered"
    stages = [listing(stage, 3) for stage in report["stages"]]
    text = f"Each task's AUC or R2 after each stage. Average forgetting: {shown(report['forgetting'])}."
    if len(report["tasks"]) > 12:
        matrix = np.nan_to_num(np.array(report["matrix"], float))
        return Section(title, text, pictures=[Picture(heat_map(matrix, stages, report["tasks"], 1))])
    cells = ([Cell(shown(value), shade=max(value or 0, 0) ** 2) for value in row] for row in report["matrix"])
    rows: list[list[str | Cell]] = [[stage, *row] for stage, row in zip(stages, cells, strict=True)]
    return Section(title, text, [Table(["after learning", *report["tasks"]], rows)])
