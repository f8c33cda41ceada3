"""Simulated tables on which a fitted model's true metrics are known, for `comparisons.py` and the tests.

The rows of a group, or close in time, share a part of their inputs and of their noise. Nothing else differs between
the designs, so a model's true metrics are those on many independent rows.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy import signal, special

from polytask.comparison.measuring import ranks_within
from polytask.core.batch import Inputs
from polytask.metrics.gains import auc_sample, gain_over, mse_sample
from polytask.metrics.scores import Scores, score
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.metrics.units import units_of
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.tables.dealing import deal_clusters
from polytask.tasks import Task

TASKS = (Task(name="number", kind="regression"), Task(name="event", kind="binary", classes=("0", "1")))
SCHEMA = Schema(targets=TASKS)
SHARED = 0.5  # of the variance of every input, and of the noise
MODELS = 5  # each needs its true metrics, which take longer than a simulation


@dataclass(frozen=True)
class Design:
    """Independent rows, unless `groups` or `memory` is set."""

    rows: int = 300
    groups: int = 0  # of log-normal sizes: the largest of 30 has about eight times the rows of the smallest
    memory: float = 0.0  # the correlation of what one row shares with the next in time
    event_rate: float = 0.3


def split_of(schema: Schema, labels: np.ndarray, task_column: np.ndarray | None = None) -> Split:
    """Rows with no inputs."""
    empty = torch.empty(len(labels), 0)
    group = torch.tensor(np.zeros(len(labels), int) if task_column is None else task_column)
    return Split.of(schema, Inputs(empty, empty, empty, group), labels, np.arange(len(labels)))


class Draw:
    """One sample of rows."""

    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        self.design, self.rng, self.clusters, self.rows = design, rng, None, design.rows
        if design.groups:
            sizes = np.ceil(rng.lognormal(np.log(design.rows / design.groups), 0.5, design.groups)).astype(int)
            self.clusters, self.rows = np.arange(design.groups).repeat(sizes), sizes.sum()
        self.inputs = np.column_stack([np.ones(self.rows), self.normal(), self.normal()])
        number, tendency = (self.inputs @ [0, 0.6, 0.4] + np.sqrt(0.48) * self.normal() for _ in TASKS)
        self.labels = np.column_stack([number, tendency < special.ndtri(design.event_rate)])

    def normal(self) -> np.ndarray:
        """A standard normal value for each row."""
        own, shared = self.rng.normal(size=(2, self.rows))
        if self.clusters is not None:
            shared = shared[self.clusters]
        elif memory := self.design.memory:
            shared[1:] *= np.sqrt(1 - memory**2)
            shared = signal.lfilter([1], [1, -memory], shared)
        return np.asarray(np.sqrt(SHARED) * shared + np.sqrt(1 - SHARED) * own)

    @property
    def split(self) -> Split:
        split = split_of(SCHEMA, self.labels)
        return replace(split, clusters=self.clusters, times=1.0 * split.ids if self.design.memory else None)


class Model:
    """Least squares for the number, and linear discriminant analysis for the event."""

    def __init__(self, train: Draw) -> None:
        self.coefficients = np.linalg.lstsq(train.inputs, train.labels)[0]
        self.rate = train.labels[:, 1].mean()

    def predict(self, draw: Draw) -> np.ndarray:
        number, share = (draw.inputs @ self.coefficients).T
        logit = special.logit(self.rate) + (share - self.rate) / (self.rate * (1 - self.rate))
        return np.column_stack([number, special.expit(logit)])


@cache
def _models_and_truths(event_rate: float, rows: int) -> list[tuple[Model, Scores]]:
    rng = np.random.default_rng(1)
    everyone = Draw(Design(rows, event_rate=event_rate), rng)
    models = [Model(Draw(Design(1000, event_rate=event_rate), rng)) for _ in range(MODELS)]
    return [(model, score(SCHEMA, model.predict(everyone), everyone.split)) for model in models]


def coverage(design: Design, simulations: int, true_rows: int = 400_000) -> dict[str, float]:
    """For each metric, the share of intervals that hold its true value. `flagged` is the share with too few."""
    rng = np.random.default_rng(0)
    found = defaultdict(list)
    for model, truth in _models_and_truths(design.event_rate, true_rows):
        for _ in range(simulations // MODELS):
            test = Draw(design, rng)
            held_out = Predicted(test.split, model.predict(test))
            result = intervals_and_counts(SCHEMA, held_out, score(SCHEMA, held_out.predictions, held_out.split))
            pairs = {"score": (result["summary_intervals"]["score"], truth.overall["score"])}
            for task, intervals in result["intervals"].items():
                pairs |= {f"{task}.{name}": (ends, truth.tasks[task][name]) for name, ends in intervals.items()}
            for name, (ends, true_value) in pairs.items():
                if ends:
                    found[name].append(ends[0] <= true_value <= ends[1])
            found["flagged"].append(bool(result["summary_counts"]["score"]["too_few"]))
    return {name: float(np.mean(each)) for name, each in found.items()}


def false_verdicts(design: Design, simulations: int, as_independent: bool = False) -> dict[str, float]:
    """The share of verdicts other than `unclear` on two equally good models, each with errors of its own by group."""
    rng = np.random.default_rng(0)
    found = defaultdict(list)
    for _ in range(simulations):
        test = Draw(design, rng)
        units = units_of(replace(test.split, clusters=None, times=None) if as_independent else test.split)
        predictions = [test.inputs @ [0, 0.6, 0.4] + 0.5 * test.normal() for _ in range(2)]
        numbers, events = test.labels.T
        pairs = {
            "mse": [mse_sample([each], numbers, units) for each in predictions],
            "auc": [auc_sample([-each], events, units) for each in predictions],
        }
        for metric, (baseline, model) in pairs.items():
            if baseline and model:
                found[metric].append(gain_over(baseline, model).verdict != "unclear")
    return {metric: float(np.mean(each)) for metric, each in found.items()}


def false_verdicts_over_folds(design: Design, simulations: int, usefulness: float, folds: int = 5) -> dict[str, float]:
    """The same for two equally good ways to learn, which are fitted anew in each fold.

    Each has four columns of its own: one that is `usefulness` times the signal, plus noise, and three of noise alone.
    """
    rng = np.random.default_rng(0)
    found = defaultdict(list)
    for _ in range(simulations):
        rows = Draw(design, rng)
        (numbers, events), units = rows.labels.T, units_of(rows.split, out_of_fold=True)
        fold = deal_clusters(rows.clusters, events[:, None], folds, seed=0)[rows.clusters]
        pairs = defaultdict(list)
        for _ in range(2):
            x = np.column_stack([np.ones(rows.rows), *(rows.normal() for _ in range(4))])
            x[:, 1] += usefulness * rows.inputs @ [0, 0.6, 0.4]
            predicted = np.empty_like(rows.labels)
            for scored in (fold == number for number in np.unique(fold)):
                predicted[scored] = x[scored] @ np.linalg.lstsq(x[~scored], rows.labels[~scored])[0]
            pairs["mse"].append(mse_sample([predicted[:, 0]], numbers, units))
            pairs["auc"].append(auc_sample([ranks_within(predicted[:, 1], fold)], events, units))
        for metric, (baseline, model) in pairs.items():
            if baseline and model:
                found[metric].append(gain_over(baseline, model).verdict != "unclear")
    return {metric: float(np.mean(each)) for metric, each in found.items()}
