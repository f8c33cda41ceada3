"""Turns one split's part of metrics.json into the rows and the words that the terminal and the report both show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from polytask.core.errors import listing
from polytask.metrics.counts import ENOUGH
from polytask.metrics.values import MetricValues, has_weights, main_metric_of, shown, with_weights

BY_SPLIT = ("summary", "intervals", "counts", "summary_intervals", "summary_counts")  # keys of metrics.json
SPLIT_TITLES = {
    "cv": "cross-validation",
    "val": "validation",
    "test": "test",
    "val_known": "known-label validation",
    "cv_known": "known-label cross-validation",
    "test_known": "known-label test",
}


@dataclass(frozen=True)
class ScoreRow:
    """Shows a task, a pooled target or the score. Its intervals may be absent, and its counts only the rows."""

    name: str
    values: MetricValues
    intervals: Mapping[str, Any]
    counts: Mapping[str, Any]
    is_pooled: bool = False

    @property
    def main_metric(self) -> str:
        return main_metric_of(self.values) or "score"

    @property
    def too_few(self) -> list[str]:
        return list(self.counts.get("too_few", ()))

    def lacks(self, name: str) -> bool:
        """Says whether this row's own count is too low. The score is also flagged if one of its tasks is."""
        if name not in self.too_few or name not in self.counts:
            return False
        return self.main_metric != "score" or self.counts[name] < ENOUGH[name]

    def versions(self) -> Iterator["ScoreRow"]:
        """Yields itself and, if it has weights, a row with the weighted metrics."""
        yield self
        if has_weights(self.values):
            values, intervals = with_weights(self.values), with_weights(self.intervals)
            yield replace(self, name=f"{self.name} (weighted)", values=values, intervals=intervals)

    def shown_interval(self, metric: str) -> str:
        return " to ".join(map(_shown_end, self.intervals.get(metric) or ()))

    def shown_count(self, name: str) -> str:
        return shown(self.counts[name]) if name in self.counts else ""


class ScoreTable:
    """Lays out what `evaluate` returns as rows."""

    def __init__(self, metrics: Mapping[str, Any]) -> None:
        summary = metrics["summary"]
        intervals, counts = (metrics.get(key, {}) for key in ("summary_intervals", "summary_counts"))
        self.tasks = _rows(metrics["tasks"], metrics.get("intervals", {}), metrics.get("counts", {}))
        pooled = [entry.get("pooled", {}) for entry in (summary, intervals, counts)]
        if isinstance(pooled[0].get("rows"), int):  # a single target is not named
            pooled = [{"all rows": of_target} for of_target in pooled]
        self.pooled = [replace(row, name=f"{row.name} (pooled)", is_pooled=True) for row in _rows(*pooled)]
        scores = {name: value for name, value in summary.items() if name.endswith("score")}
        self.score = ScoreRow("(all tasks)", scores, intervals, counts.get("score", {}))

    @classmethod
    def of_split(cls, metrics: Mapping[str, Any], split: str) -> "ScoreTable":
        """Lays out one split of metrics.json."""
        return cls(
            {"tasks": metrics[split]} | {key: metrics[key][split] for key in BY_SPLIT if split in metrics.get(key, ())}
        )

    @property
    def totals(self) -> list[ScoreRow]:
        """Lists the pooled targets, and the score unless it only repeats a single task."""
        return [*self.pooled, self.score] if len(self.tasks) > 1 else self.pooled

    @property
    def count_names(self) -> list[str]:
        return [name for name in ENOUGH if any(name in row.counts for row in self.tasks)]

    @property
    def groups_note(self) -> str:
        """Tells in a sentence how many users the ranking metrics rest on."""
        rows = [row for row in [*self.pooled, *self.tasks] if "relevant_groups" in row.counts]
        by_task = (f"{row.name} {row.counts['relevant_groups']:,} ({row.counts['varied_groups']:,})" for row in rows)
        return f"Groups that count in ndcg, recall and mrr (and in gauc): {listing(by_task, 10)}." if rows else ""

    @property
    def bounds_note(self) -> str:
        counts = [f"{row.name} {row.counts['bounds']:,}" for row in self.tasks if "bounds" in row.counts]
        return f"Labels that are bounds: {listing(counts, 10)}. A prediction on their right side has no error." * bool(
            counts
        )

    @property
    def caution(self) -> str:
        """Tells in a sentence how many tasks rest on too little, if any do."""
        flagged = [row for row in self.tasks if row.too_few]
        if not flagged:
            return ""
        limits = [f"{enough} {name}" for name, enough in ENOUGH.items() if any(name in row.too_few for row in flagged)]
        tasks = f"{len(flagged):,} of {len(self.tasks):,} tasks" if len(self.tasks) > 1 else "the task"
        return (
            f"Too few: {tasks} {'rests' if len(flagged) == 1 else 'rest'} on under {' or '.join(limits)}, or on very "
            "uneven ones. Such metrics are rough, and their intervals may be too narrow."
        )


def _rows(values: Mapping[str, Any], intervals: Mapping[str, Any], counts: Mapping[str, Any]) -> list[ScoreRow]:
    return [
        ScoreRow(name, own, intervals.get(name, {}), counts.get(name, {"rows": own["rows"]}))
        for name, own in values.items()
    ]


def _shown_end(value: float) -> str:
    """Formats an interval's end more briefly than a value, so that the table fits a terminal."""
    return f"{value:#.4g}".rstrip(".") if 1 <= abs(value) < 1000 else shown(value)


def with_weighted_rows(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    return [version for row in rows for version in row.versions()]


def shown_splits(metrics: Mapping[str, Any]) -> Sequence[str]:
    """Picks those of test and cv that have labels, or else val. The first leads, and may have a twin with known labels."""
    labelled = [name for name in ("test", "cv") if any(task["rows"] for task in metrics.get(name, {}).values())]
    first, *others = labelled or ["val"]
    return [name for name in (first, f"{first}_known", *others) if name in metrics]


def rank_score_rows(found: Mapping[str, Any]) -> list[ScoreRow]:
    """Lays out one split's entry under `rank_score`."""
    return [ScoreRow(name, values, found["intervals"][name], {}) for name, values in found["tasks"].items()]


def rank_score_formula(powers: Mapping[str, float]) -> str:
    return "rank_score = " + " * ".join(name + f"^{power:g}" * (power != 1) for name, power in powers.items())


def folds_note(metrics: Mapping[str, Any]) -> str:
    scores = [shown(with_weights(fold["summary"])["score"]) for fold in metrics.get("folds", ())]
    return f"Each fold's own score: {listing(scores, 10)}." if scores else ""


def unseen_ids_note(metrics: Mapping[str, Any]) -> str:
    if not (shares := metrics.get("unseen_ids")):
        return ""
    columns = ", ".join(f"{share:.1%} in {column}" for column, share in shares.items())
    return f"Test rows with an id that training never saw: {columns}."
