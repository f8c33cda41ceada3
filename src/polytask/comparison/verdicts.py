"""Works out the gains and verdicts of compare.json from the finished runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polytask.comparison.columns import Column, Directions
from polytask.comparison.measuring import Measured, is_error, measure
from polytask.metrics.gains import Gain, Sample, gain_over, relative_gain, seeds_sample
from polytask.rows.dataset import Split
from polytask.store.files import read_stored
from polytask.tables.dataset import TableDataset

CHANCE = 0.05  # the share of tasks that may get a verdict by chance


class ModelRuns:
    """One model's runs, one for each seed.

    Validation rows choose the model and test rows give the verdicts. With folds, the out-of-fold rows do both, and
    test rows, if there are any, check the choice.
    """

    def __init__(
        self,
        data: TableDataset,
        runs: Sequence[Path],
        has_enough_seeds: bool,
        has_folds: bool = False,
        metric: str | None = None,
        chosen: Mapping[str, Directions] | None = None,
    ) -> None:
        def measured(split: Split, read: Callable[[Path], pd.DataFrame]) -> Measured:
            is_judged = split is (data.train if has_folds else data.test)
            frames = [read(run / "predictions") for run in runs]
            return measure(data.schema, split, frames, metric, chosen if is_judged else None)

        self.runs = runs
        self.has_enough_seeds = has_enough_seeds  # to show how its result varies
        self.test = measured(data.test, lambda folder: pd.read_parquet(folder / "test.parquet"))
        if has_folds:
            self.choosing = measured(data.train, lambda folder: pd.read_parquet(folder / "cv.parquet"))
        else:
            self.choosing = measured(data.val, partial(_validation_rows, data.val))
        self.judged = self.choosing if has_folds else self.test
        self.shown = self._shown("cv" if has_folds else "test")

    def _shown(self, split: str) -> dict[Column, Sample | None]:
        """Returns the table's columns: for each task the metrics that were asked for, or else the one that judges it."""
        reported = [read_stored(run / "metrics.json")[split] for run in self.runs] if self.judged.asked else []
        shown = {}
        for task, metric in self.judged.metrics.items():
            asked = {column: sample for column, sample in self.judged.asked.items() if column.task == task}
            for column, sample in (asked or {Column(task, metric, is_error(metric)): self.judged.tasks[task]}).items():
                shown[column] = sample if column.metric == metric else with_reported_values(sample, column, reported)
        return shown

    def on_test_rows(self, other: "ModelRuns") -> dict[str, Any]:
        """Judges the overall score's gain over another model."""
        can_judge = self.has_enough_seeds and other.has_enough_seeds
        return judge(self.test.overall_metric, other.test.overall, self.test.overall, can_judge)

    def against(self, baseline: "ModelRuns") -> dict[str, Any]:
        """Returns this model's entry in compare.json."""
        judged, val, test = self.judged, self.choosing.overall, self.test.overall
        can_judge = self.has_enough_seeds and baseline.has_enough_seeds
        tasks = {
            task: judge(metric, baseline.judged.tasks[task], judged.tasks[task], can_judge, is_error(metric))
            for task, metric in judged.metrics.items()
        }
        best_seed = int(val.values.argmax()) if val else 0
        return {
            "run_dir": str(self.runs[best_seed]),
            "runs": list(map(str, self.runs)),
            "val_score": val and float(val.values.mean()),
            "test_score": test and float(test.values.mean()),
            "overall": judge(judged.overall_metric, baseline.judged.overall, judged.overall, can_judge),
            **figures(baseline.shown, self.shown, can_judge),
            **tallies(tasks),
            **costs([[run] for run in self.runs]),
            "tasks": tasks,
        }


def _validation_rows(val: Split, folder: Path) -> pd.DataFrame:
    """Reads a run's predictions for these rows. A run with folds of its own has them among its out-of-fold rows."""
    frame = pd.read_parquet(folder / "val.parquet")
    if not (folder / "cv.parquet").exists() or set(frame["_row"]) == set(val.ids[val.rows.observed.any(1).numpy()]):
        return frame
    frame = pd.read_parquet(folder / "cv.parquet")
    return frame[frame["_row"].isin(val.ids)].drop(columns="_fold")


def judge(
    metric: str, baseline: Sample | None, model: Sample | None, can_judge: bool, lower_is_better: bool = False
) -> dict[str, Any]:
    if not (model and baseline):
        return {"metric": metric, "mean": None, "gain": None, "ci": None, "verdict": "unclear", "counts": None}
    gain = Gain(0.0, (0.0, 0.0), model.counts) if model is baseline else gain_over(baseline, model)
    sign = -1 if lower_is_better else 1  # a sample holds an error negated, so that more is better
    return {
        "metric": metric,
        "mean": sign * float(model.values.mean()),
        "gain": gain.gain,
        "ci": gain.ci,
        "verdict": gain.verdict if can_judge else "unclear",
        "counts": gain.counts.as_json() if model.covers_rows else None,
    }


def with_reported_values(sample: Sample | None, column: Column, by_seed: Sequence[Mapping[str, Any]]) -> Sample | None:
    """Takes the values from the runs' metrics, which know each run's thresholds, and the rows' influence from `sample`."""
    values = [metrics.get(column.task, {}).get(column.metric) for metrics in by_seed]
    if None in values:
        return None
    signed = (-1 if column.lower_is_better else 1) * np.array(values, float)
    return replace(sample, values=signed) if sample else seeds_sample(signed)


def figures(
    baseline: Mapping[Column, Sample | None], model: Mapping[Column, Sample | None], can_judge: bool
) -> dict[str, Any]:
    """Returns a model's row of the table."""
    gain = relative_gain([(column.task, baseline[column], sample) for column, sample in model.items()])
    cells = [
        {
            **column._asdict(),
            "mean": sample and (-1 if column.lower_is_better else 1) * float(sample.values.mean()),
            "deviation": float(sample.values.std(ddof=1)) if sample and len(sample.values) > 1 else None,
            "covers_rows": bool(sample and sample.covers_rows),
        }
        for column, sample in model.items()
    ]
    has_interval = can_judge and model is not baseline
    return {"figures": cells, "delta_m": gain and gain.gain, "delta_m_ci": gain.ci if gain and has_interval else None}


def tallies(tasks: Mapping[str, Any]) -> dict[str, Any]:
    """Sums each metric over the tasks, and counts their verdicts."""
    sums: dict[str, float] = {}
    for task in tasks.values():
        if task["mean"] is not None:
            sums[task["metric"]] = sums.get(task["metric"], 0) + task["mean"]
    verdicts = [task["verdict"] for task in tasks.values()]
    counts = {verdict: verdicts.count(verdict) for verdict in ("helps", "hurts", "unclear")}
    return {"mcv": sums, "verdicts": counts, "seesaw": min(counts["helps"], counts["hurts"]) > CHANCE * len(tasks)}


def costs(by_seed: Sequence[Sequence[Path]]) -> dict[str, Any]:
    """Adds up each seed's runs, which are several where each task has its own, and averages over the seeds."""
    trainings = [read_stored(run / "metrics.json")["train"] for runs in by_seed for run in runs]

    def total(key: str) -> float:
        return float(sum(training[key] for training in trainings) / len(by_seed))

    is_timed = all(training.get("seconds_per_step") for training in trainings)
    return {
        "parameters": round(total("parameters")),
        "seconds": round(total("seconds"), 2),
        "seconds_per_step": total("seconds_per_step") if is_timed else None,
    }
