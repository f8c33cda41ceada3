"""Measures one model's runs on loaders, from their metrics.json and, where there are any, their predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from polytask.comparison.columns import Column
from polytask.comparison.verdicts import costs, figures, judge, tallies, with_reported_values
from polytask.loaders.data import LoaderData
from polytask.loaders.tasks import StatedTask
from polytask.metrics.gains import Sample, metric_sample, relative_gain, seeds_sample
from polytask.metrics.units import Units
from polytask.metrics.values import scored_rows
from polytask.store.files import read_stored

DELTA_M = "delta_m"


@dataclass(frozen=True)
class LoaderRuns:
    """Holds the runs of each task, one for each seed. A variant has the same ones for all tasks."""

    data: LoaderData
    columns: Sequence[Column]
    runs: Mapping[str, Sequence[Path]]

    def against(self, baseline: "LoaderRuns") -> dict[str, Any]:
        """Returns this model's entry in compare.json. Its scores are Δm, since the tasks' metrics have no common scale."""
        judged, choosing = judged_split(self.data), choosing_split(self.data)
        theirs, ours = self._samples_beside(baseline, judged)
        by_seed = [list(dict.fromkeys(runs)) for runs in zip(*self.runs.values(), strict=True)]
        can_judge = len(by_seed) > 1
        tasks: dict[str, Any] = {}
        for column in self.columns:
            if column.task not in tasks:
                tasks[column.task] = judge(
                    column.metric, theirs[column], ours[column], can_judge, column.lower_is_better
                )
        shown = figures(theirs, ours, can_judge)
        low, high = shown["delta_m_ci"] or (0, 0)
        verdict = "helps" if low > 0 else "hurts" if high < 0 else "unclear"
        overall = {"metric": DELTA_M, "mean": shown[DELTA_M], "gain": shown[DELTA_M], "ci": shown["delta_m_ci"]}
        scores = self._by_seed(baseline, choosing)
        best_runs = by_seed[int(np.argmax(scores)) if scores else 0]
        is_apart = self is baseline
        return {
            "run_dir": None if is_apart else str(best_runs[0]),
            "runs": [str(run) for runs in by_seed for run in runs],
            **({"run_dirs": self._best_by_task(choosing)} if is_apart else {}),
            "val_score": (0.0 if is_apart else fmean(scores)) if scores else None,
            "test_score": shown[DELTA_M] if self.data.test else None,
            "overall": overall | {"verdict": verdict, "counts": None},
            **shown,
            **tallies(tasks),
            **costs(by_seed),
            "tasks": tasks,
        }

    def _reported(self, split: str) -> dict[Column, Sample | None]:
        metrics = {run: read_stored(run / "metrics.json")[split] for run in set().union(*self.runs.values())}
        return {
            column: with_reported_values(None, column, [metrics[run] for run in self.runs[column.task]])
            for column in self.columns
        }

    def _by_seed(self, baseline: "LoaderRuns", split: str) -> list[float]:
        """Returns each seed's Δm."""
        theirs, ours = baseline._reported(split), self._reported(split)
        gains = []
        for seed in range(len(next(iter(self.runs.values())))):
            own = {column: sample and seeds_sample(sample.values[[seed]]) for column, sample in ours.items()}
            gains.append(relative_gain([(column.task, theirs[column], own[column]) for column in own]))
        return [gain.gain for gain in gains if gain]

    def _best_by_task(self, split: str) -> dict[str, str]:
        best: dict[str, str] = {}
        for column, sample in self._reported(split).items():
            best.setdefault(column.task, str(self.runs[column.task][int(sample.values.argmax()) if sample else 0]))
        return best

    def _samples_beside(self, baseline: "LoaderRuns", split: str) -> list[dict[Column, Sample | None]]:
        """Returns the baseline's samples and its own. They know the rows' influence if all runs scored the same labels."""
        samples = [baseline._reported(split), self._reported(split)]
        for stated in self.data.tasks:
            rows = [[_predicted(run, split, stated) for run in own.runs[stated.name]] for own in (baseline, self)]
            first = rows[1][0]
            if not first or not all(own and np.array_equal(own[1], first[1]) for own in (*rows[0], *rows[1])):
                continue
            for column in self.columns:
                metric = stated.task.all_metrics.get(column.metric)
                if column.task != stated.name or column.metric in stated.metrics or not metric or not metric.influence:
                    continue
                for found, seeds in zip(samples, rows, strict=True):
                    weights = np.ones(len(first[1]))
                    scored = [scored_rows(stated.task, own[0], own[1], 0.5, None, weights) for own in seeds if own]
                    found[column] = metric_sample(metric, scored, Units("rows", first[2]))
        if self is baseline:
            return [samples[0]] * 2
        return samples


def judged_split(data: LoaderData) -> str:
    return "test" if data.test else "val"


def choosing_split(data: LoaderData) -> str:
    return "val" if data.val else "test"


def _predicted(run: Path, split: str, stated: StatedTask) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Reads a task's predictions, labels and row numbers where it has a label. A dense or custom task has none."""
    path, task = run / "predictions" / f"{split}.parquet", stated.task
    if not path.exists() or f"{task.name}.label" not in (table := pq.read_table(path)).column_names:
        return None
    written = table[f"{task.name}.label"].to_pylist()
    if task.has_classes:
        names = pa.table([task.label_column(np.arange(len(task.classes), dtype=float))], ["label"])[0].to_pylist()
        written = list(map({name: index for index, name in enumerate(names)}.get, written))
    labels = np.array(written, float)
    kept = np.flatnonzero(~np.isnan(labels))
    predicted = np.column_stack([table[task.name + suffix].to_numpy() for suffix in task.main_columns])
    return task.main(predicted[kept]), labels[kept], kept
