"""From the finished runs to the gains and verdicts of compare.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from polytask.core.files import read_json
from polytask.data.dataset import Dataset, Split
from polytask.metrics.gains import Gain, Sample, auc_sample, gain_over, mean_sample, mse_sample
from polytask.metrics.scores import mean, outcomes, rows_by_task
from polytask.metrics.units import units_of
from polytask.metrics.values import WEIGHTED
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
    frames = [pd.read_parquet(file) for file in files]
    metrics = {}
    samples = {}
    scales = {}
    units, is_used = units_of(split), np.zeros(len(split), bool)
    for outcome in outcomes(schema):
        name, target = outcome.name, outcome.target
        labels = outcome.labels(schema, split.values)
        weights = outcome.weights(split)
        columns = [name + suffix for suffix in target.main_columns]
        predictions = [target.main(frame[columns].to_numpy()) for frame in frames]
        counted = ~np.isnan(labels) & (weights > 0)
        metric, sample = ("auc", auc_sample) if target.classes else ("mse", mse_sample)
        variance = 1.0 if target.classes or not counted.any() else _variance(labels[counted], weights[counted]) or 1.0
        is_used |= counted
        for task, rows in rows_by_task(schema, split, outcome):
            rows = rows[counted[rows]]
            metrics[task] = WEIGHTED + metric if outcome.is_weighted(split) else metric
            scales[task] = 1 / variance
            samples[task] = sample([each[rows] for each in predictions], labels[rows], units.take(rows), weights[rows])
    if not (defined := {task: each for task, each in samples.items() if each}):
        return Measured(metrics, samples, None)
    overall = mean_sample(list(defined.values()), [scales[task] for task in defined], units.take(is_used))
    overall.values[:] += fmean(_is_error(metrics[task]) for task in defined)
    return Measured(metrics, samples, overall)


def _variance(labels: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights))


def _is_error(metric: str) -> bool:
    return metric.removeprefix(WEIGHTED) == "mse"


class ModelRuns:
    """One model's runs, one for each seed, measured on the validation and test rows."""

    def __init__(self, data: Dataset, runs: Sequence[Path], has_enough_seeds: bool) -> None:
        self.runs = runs
        self.has_enough_seeds = has_enough_seeds  # to show how its result varies
        self.val = measure(data.schema, data.val, [run / "predictions" / "val.parquet" for run in runs])
        self.test = measure(data.schema, data.test, [run / "predictions" / "test.parquet" for run in runs])

    def against(self, baseline: "ModelRuns") -> dict[str, Any]:
        """This model's entry in compare.json."""
        test, val = self.test, self.val.overall
        can_judge = self.has_enough_seeds and baseline.has_enough_seeds
        tasks = {
            task: _judge(test.metrics[task], baseline.test.tasks[task], sample, can_judge)
            for task, sample in test.tasks.items()
        }
        verdicts = [each["verdict"] for each in tasks.values()]
        counts = {verdict: verdicts.count(verdict) for verdict in ("helps", "hurts", "unclear")}
        baseline_sizes = {task: abs(float(each.values.mean())) for task, each in baseline.test.tasks.items() if each}
        training = [read_json(run / "metrics.json", METRICS_FORMAT)["train"] for run in self.runs]
        best_seed = int(val.values.argmax()) if val else 0
        return {
            "run_dir": str(self.runs[best_seed]),
            "runs": list(map(str, self.runs)),
            "val_score": val and float(val.values.mean()),
            "overall": _judge(test.overall_metric, baseline.test.overall, test.overall, can_judge),
            "delta_m": mean(tasks[task]["gain"] / size for task, size in baseline_sizes.items() if size),
            "mcv": _sum_by_metric(tasks),
            "verdicts": counts,
            "seesaw": min(counts["helps"], counts["hurts"]) > CHANCE * len(tasks),
            "parameters": round(fmean(each["parameters"] for each in training)),
            "seconds": round(fmean(each["seconds"] for each in training), 2),
            "tasks": tasks,
        }


def _judge(metric: str, baseline: Sample | None, model: Sample | None, can_judge: bool) -> dict[str, Any]:
    if not (model and baseline):
        return {"metric": metric, "mean": None, "gain": None, "ci": None, "verdict": "unclear", "counts": None}
    gain = Gain(0.0, (0.0, 0.0), model.counts) if model is baseline else gain_over(baseline, model)
    sign = -1 if _is_error(metric) else 1  # a sample holds an error negated, so that more is better
    return {
        "metric": metric,
        "mean": sign * float(model.values.mean()),
        "gain": gain.gain,
        "ci": gain.ci,
        "verdict": gain.verdict if can_judge else "unclear",
        "counts": gain.counts.as_json(),
    }


def _sum_by_metric(tasks: Mapping[str, Any]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for task in tasks.values():
        if task["mean"] is not None:
            sums[task["metric"]] = sums.get(task["metric"], 0) + task["mean"]
    return sums
