"""Makes the report of one run from what its folder holds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import count, listing
from polytask.loaders.tasks import schema_of, stated_tasks
from polytask.metrics.table import SPLIT_TITLES, shown_splits
from polytask.metrics.values import shown
from polytask.predictor.explaining.effects import Effect
from polytask.report.blend import blend_section
from polytask.report.calibration import calibration_section
from polytask.report.columns import column_sections, effects_section
from polytask.report.curves import Histories, training_sections
from polytask.report.known import worth_section
from polytask.report.learned import CAPTIONS, read_learned
from polytask.report.page import Cell, Section, Table, write_page
from polytask.report.pictures import Picture, heat_map
from polytask.report.ranking import rank_score_section
from polytask.report.scores import leading_section, opening, score_sections
from polytask.report.survival import survival_section
from polytask.schema import Schema
from polytask.training.targets import TARGET

SHOWN_FITS = 4


class RunReport:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record, self.metrics, model = (
            json.loads((folder / name).read_text("utf-8")) for name in ("run.json", "metrics.json", "model/model.json")
        )
        self.split, self.transform = shown_splits(self.metrics)[0], model.get("transform", {})
        if self.transform:
            self.schema = Schema.model_validate(model["schema"])
        else:  # of the tasks on a backbone, those whose predictions are stored
            counted = self.metrics.get("counts", {}).get(self.split, ())
            self.schema = schema_of([task for task in stated_tasks(model["network"]["tasks"]) if task.name in counted])
        # The curves of a blend's members do not belong in one picture.
        self.history = Histories(folder, [] if "blend" in self.metrics else list(self.metrics["train"]["best_epochs"]))

    def write(self, effects: Mapping[str, Sequence[Effect]] | None = None) -> None:
        settings = self.record["settings"]
        title = " ".join(
            f"{key}={settings[key].get(TARGET) or settings[key]['name']}"
            for key in ("model", "strategy", "weighting", "data")
        )
        sections = [
            leading_section(settings["model"]["name"], self.metrics),
            *score_sections(self.metrics),
            effects_section(effects or {}, bool(self.schema.scales)),
        ]
        sections += [*self.details(), *self.relations(), self.warnings()]
        answer = opening(settings["model"]["name"], self.metrics, self.transform)
        write_page(self.folder / "report.html", f"polytask run: {title}", answer, sections)

    def details(self) -> Iterator[Section]:
        if blend := self.metrics.get("blend"):
            yield blend_section(blend, SPLIT_TITLES["cv" if "cv" in self.metrics else "val"])
        if worth := self.metrics.get("known"):
            yield worth_section(worth)
        if "rank_score" in self.metrics:
            yield rank_score_section(self.metrics)
        learning, *rest = training_sections(self.history, self.metrics[self.split])
        yield learning
        most_rows = "cv" if "cv" in self.metrics else self.split
        if (predictions := self.folder / "predictions" / f"{most_rows}.parquet").exists():
            yield calibration_section(self.schema, predictions)
            yield survival_section(self.schema, predictions)
        yield from column_sections(self.metrics)
        yield from rest
        if meta := self.metrics.get("meta"):
            scores = [[f"{key} adapting", shown(meta[key]["score"])] for key in ("before", "after")]
            text = f"{count(len(meta['tasks']), 'task')} that took no part in training, from {meta['shots']} rows each."
            yield Section("Held-out tasks", text, [Table(["", "main metric over all their rows"], scores)])
        if continual := self.metrics.get("continual"):
            yield _continual(continual)
        for name, steps in self.metrics.get("rounds", {}).items():
            cells = [list(map(shown, step.values())) for step in steps]
            yield Section("Rounds", tables=[Table([name, *list(steps[0])[1:]], cells)])

    def relations(self) -> Iterator[Section]:
        caption = "The cosine between two tasks' gradients. Below 0 they pull apart."
        cosines = self.history.pictures(caption, self.history.lines("cosine/"))
        if not (fits := read_learned(self.folder / "learned")):
            yield Section("Task relations", pictures=cosines)
        for fit in fits[:SHOWN_FITS]:
            folder, items = self.folder / "learned" / fit["folder"], []
            if len(fit["groups"]) > 1:
                items += [f"Alike: {listing(task_set)}." for task_set in fit["groups"] if len(task_set) > 1]
                if alone := [task_set[0] for task_set in fit["groups"] if len(task_set) == 1]:
                    items.append(f"Like no other task: {listing(alone)}.")
            if "outliers" in fit:
                items.append(f"{count(len(fit['outliers']), 'outlier task')}: {listing(fit['outliers']) or 'none'}.")
            pictures = [
                Picture((folder / f"{name}.svg").read_text("utf-8"), CAPTIONS[name]) for name in fit["pictures"]
            ]
            title = f"Task relations: {fit['label']}" if fit["label"] else "Task relations"
            yield Section(title, pictures=pictures + cosines, items=items)

    def warnings(self) -> Section:
        return Section("Warnings about the data", items=list(dict.fromkeys(self.record["warnings"])))


def _continual(report: Mapping[str, Any]) -> Section:
    title = "What was remembered"
    stages = [listing(stage, 3) for stage in report["stages"]]
    text = f"Each task's main metric after each stage. Average forgetting: {shown(report['forgetting'])}."
    if len(report["tasks"]) > 12:
        matrix = np.nan_to_num(np.array(report["matrix"], float))
        return Section(title, text, pictures=[Picture(heat_map(matrix, stages, report["tasks"], 1))])
    cells = ([Cell(shown(value), shade=max(value or 0, 0) ** 2) for value in row] for row in report["matrix"])
    rows: list[list[str | Cell]] = [[stage, *row] for stage, row in zip(stages, cells, strict=True)]
    return Section(title, text, [Table(["after learning", *report["tasks"]], rows)])
