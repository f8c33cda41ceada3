"""Works out the gains and verdicts of compare.json from the finished runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from polytask.comparison.measuring import Measured, is_error, measure
from polytask.metrics.gains import Gain, Sample, gain_over
from polytask.metrics.scores import mean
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
    ) -> None:
        def measured(split: Split, read: Callable[[Path], pd.DataFrame]) -> Measured:
            return measure(data.schema, split, [read(run / "predictions") for run in runs], metric)

        self.runs = runs
        self.has_enough_seeds = has_enough_seeds  # to show how its result varies
        self.test = measured(data.test, lambda folder: pd.read_parquet(folder / "test.parquet"))
        if has_folds:
            self.choosing = measured(data.train, lambda folder: pd.read_parquet(folder / "cv.parquet"))
        else:
            self.choosing = measured(data.val, partial(_validation_rows, data.val))
        self.judged = self.choosing if has_folds else self.test

    def on_test_rows(self, other: "ModelRuns") -> dict[str, Any]:
        """Judges the overall score's gain over another model."""
        can_judge = self.has_enough_seeds and other.has_enough_seeds
        return _judge(self.test.overall_metric, other.test.overall, self.test.overall, can_judge)

    def against(self, baseline: "ModelRuns") -> dict[str, Any]:
        """Returns this model's entry in compare.json."""
        judged, val, test = self.judged, self.choosing.overall, self.test.overall
        can_judge = self.has_enough_seeds and baseline.has_enough_seeds
        tasks = {
            task: _judge(judged.metrics[task], baseline.judged.tasks[task], sample, can_judge)
            for task, sample in judged.tasks.items()
        }
        verdicts = [task["verdict"] for task in tasks.values()]
        counts = {verdict: verdicts.count(verdict) for verdict in ("helps", "hurts", "unclear")}
        baseline_sizes = {
            task: abs(float(sample.values.mean())) for task, sample in baseline.judged.tasks.items() if sample
        }
        training = [read_stored(run / "metrics.json")["train"] for run in self.runs]
        best_seed = int(val.values.argmax()) if val else 0
        return {
            "run_dir": str(self.runs[best_seed]),
            "runs": list(map(str, self.runs)),
            "val_score": val and float(val.values.mean()),
            "test_score": test and float(test.values.mean()),
            "overall": _judge(judged.overall_metric, baseline.judged.overall, judged.overall, can_judge),
            "delta_m": mean(tasks[task]["gain"] / size for task, size in baseline_sizes.items() if size),
            "mcv": _sum_by_metric(tasks),
            "verdicts": counts,
            "seesaw": min(counts["helps"], counts["hurts"]) > CHANCE * len(tasks),
            "parameters": round(fmean(run["parameters"] for run in training)),
            "seconds": round(fmean(run["seconds"] for run in training), 2),
            "tasks": tasks,
        }


def _validation_rows(val: Split, folder: Path) -> pd.DataFrame:
    """Reads a run's predictions for these rows. A run with folds of its own has them among its out-of-fold rows."""
    frame = pd.read_parquet(folder / "val.parquet")
    if not (folder / "cv.parquet").exists() or set(frame["_row"]) == set(val.ids[val.rows.observed.any(1).numpy()]):
        return frame
    frame = pd.read_parquet(folder / "cv.parquet")
    return frame[frame["_row"].isin(val.ids)].drop(columns="_fold")


def _judge(metric: str, baseline: Sample | None, model: Sample | None, can_judge: bool) -> dict[str, Any]:
    if not (model and baseline):
        return {"metric": metric, "mean": None, "gain": None, "ci": None, "verdict": "unclear", "counts": None}
    gain = Gain(0.0, (0.0, 0.0), model.counts) if model is baseline else gain_over(baseline, model)
    sign = -1 if is_error(metric) else 1  # a sample holds an error negated, so that more is better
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
