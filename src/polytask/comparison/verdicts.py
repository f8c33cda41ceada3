"""From the finished runs to the figures and verdicts of compare.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from polytask.core.files import read_json
from polytask.data.dataset import Dataset, Split
from polytask.metrics.figures import WEIGHTED
from polytask.metrics.gains import Gain, Sample, auc_sample, combined, gain_over, mse_sample
from polytask.metrics.scores import mean, outcomes, rows_by_task
from polytask.predictor.predictor import METRICS_FORMAT
from polytask.schema import Schema

CHANCE = 0.05  # the share of tasks that may get a verdict by chance


@dataclass(frozen=True)
class Measured:
    """One model's runs on one split. The overall score is the mean of AUC and 1 - MSE / the label's variance."""

    metrics: dict[str, str]
    tasks: dict[str, Sample | None]
    overall: Sample | None

    @property
    def overall_metric(self) -> str:
        return WEIGHTED + "score" if any(each.startswith(WEIGHTED) for each in self.metrics.values()) else "score"


def measure(schema: Schema, split: Split, files: Sequence[Path]) -> Measured:
    frames, metrics, samples, units = [pd.read_parquet(file) for file in files], {}, {}, {}
    for outcome in outcomes(schema):
        name, target = outcome.name, outcome.target
        labels, weights = outcome.labels(schema, split.values), outcome.weights(split)
        columns = [name + suffix for suffix in target.main_columns]
        predictions, counted = (
            [target.main(frame[columns].to_numpy()) for frame in frames],
            ~np.isnan(labels) & (weights > 0),
        )
        metric, sample = ("auc", auc_sample) if target.classes else ("mse", mse_sample)
        unit = 1.0 if target.classes or not counted.any() else _variance(labels[counted], weights[counted]) or 1.0
        for task, rows in rows_by_task(schema, split, outcome):
            rows = rows[counted[rows]]
            metrics[task], units[task] = WEIGHTED + metric if outcome.is_weighted(split) else metric, unit
            samples[task] = sample([each[rows] for each in predictions], labels[rows], rows, weights[rows])
    if not (defined := {task: each for task, each in samples.items() if each}):
        return Measured(metrics, samples, None)
    overall = combined(list(defined.values()), [1 / units[task] / len(defined) for task in defined])
    overall.values[:] += fmean(_is_error(metrics[task]) for task in defined)
    return Measured(metrics, samples, overall)


def _variance(labels: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights))


def _is_error(metric: str) -> bool:
    return metric.removeprefix(WEIGHTED) == "mse"


class Entrant:
    def __init__(self, data: Dataset, runs: Sequence[Path], conclusive: bool) -> None:
        """`conclusive`: whether its seeds are enough to show how it varies."""
        self.runs, self.conclusive = runs, conclusive
        self.val, self.test = (
            measure(data.schema, getattr(data, name), [run / "predictions" / f"{name}.parquet" for run in runs])
            for name in ("val", "test")
        )

    def against(self, baseline: "Entrant") -> dict[str, Any]:
        def judged(metric: str, theirs: Sample | None, ours: Sample | None) -> dict[str, Any]:
            if not (ours and theirs):
                return {"metric": metric, "mean": None, "gain": None, "ci": None, "verdict": "unclear"}
            found, sure = gain_over(theirs, ours), self.conclusive and baseline.conclusive
            found = Gain(0.0, (0.0, 0.0)) if ours is theirs else found
            figures = {"mean": float(ours.values.mean()) * (-1 if _is_error(metric) else 1), "gain": found.gain}
            return {"metric": metric, **figures, "ci": found.ci, "verdict": found.verdict if sure else "unclear"}

        test, val = self.test, self.val.overall
        tasks = {task: judged(test.metrics[task], baseline.test.tasks[task], test.tasks[task]) for task in test.tasks}
        counts = {v: sum(each["verdict"] == v for each in tasks.values()) for v in ("helps", "hurts", "unclear")}
        theirs = {task: abs(float(each.values.mean())) for task, each in baseline.test.tasks.items() if each}
        training = [read_json(run / "metrics.json", METRICS_FORMAT)["train"] for run in self.runs]
        return {
            "run_dir": str(self.runs[int(val.values.argmax()) if val else 0]),
            "runs": list(map(str, self.runs)),
            "val_score": val and float(val.values.mean()),
            "overall": judged(test.overall_metric, baseline.test.overall, test.overall),
            "delta_m": mean(tasks[task]["gain"] / size for task, size in theirs.items() if size),
            "mcv": _sums(tasks),
            "verdicts": counts,
            "seesaw": min(counts["helps"], counts["hurts"]) > CHANCE * len(tasks),
            "parameters": round(fmean(each["parameters"] for each in training)),
            "seconds": round(fmean(each["seconds"] for each in training), 2),
            "tasks": tasks,
        }


def _sums(tasks: Mapping[str, Any]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for each in (each for each in tasks.values() if each["mean"] is not None):
        sums[each["metric"]] = sums.get(each["metric"], 0) + each["mean"]
    return sums
