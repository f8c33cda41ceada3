"""A sweep's folder: which run belongs to which settings, and the table of their results."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from polytask.config.assignments import key_of
from polytask.config.stored import leaves
from polytask.metrics.values import WEIGHTED, has_weights, main_value, plain_main_value, with_weights
from polytask.run.folder import job_error, read_record
from polytask.run.resume import MAY_CHANGE
from polytask.store.files import read_stored, write_stored
from polytask.tables.io.writing import write_table

SPLITS = ("val", "test")
SHOWN_TASKS = 20  # with a column each in sweep.csv
# Settings that were added later. At their defaults they are no part of a job's key, so older sweeps find their jobs.
LATER_DEFAULTS: dict[str, Any] = {
    "data.missing": None,
    "data.roles": None,
    "data.split.val_start": None,
    "data.split.test_start": None,
    "data.split.gap": None,
    "encoder.smooth": False,
    "encoder.frequencies": None,
    "model.activation": "relu",
    "model.seconds": None,
    "model.routing": False,
    "compile": False,
    "folds": 0,
    "calibrate": False,
    "init": None,
    "combine": None,
    "data.top_k": 10,
    "data.join": None,
    "data.sequences": None,
    "data.bias": [],
    "callbacks": {},
    "scheduler.name": "none",
    "scheduler.warmup": 0,
}


def job_key(values: Mapping[str, Any], swept: Sequence[str] = ()) -> str:
    """Names a job by its composed settings, less those that may change on resuming, unless they are swept."""
    flat = {".".join(key): value for key, value in leaves(values)}
    flat["calibrate"] = flat.get("calibrate") or False
    flat = {key: value for key, value in flat.items() if (key, value) not in LATER_DEFAULTS.items()}
    flat["refit"] = flat.get("refit") or False  # its default was false
    kept = {key: value for key, value in flat.items() if not key.startswith(MAY_CHANGE) or key.startswith(tuple(swept))}
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:16]


def sweep_score(metrics: Mapping[str, Any], split: str = "val") -> float | None:
    """What a sweep ranks its runs by, and a search maximises. It is the score, unless some task has few labels."""
    split = _choosing(metrics, split)
    return metrics.get("selection_score", {}).get(split, with_weights(metrics["summary"][split])["score"])


def _choosing(metrics: Mapping[str, Any], split: str) -> str:
    """A run with folds is ranked by its out-of-fold rows, in place of its validation rows."""
    return "cv" if split == "val" and "cv" in metrics else split


@dataclass(frozen=True)
class Entry:
    folder: Path
    overrides: dict[str, str]
    status: str
    error: str | None
    metrics: dict[str, Any] | None

    @property
    def is_weighted(self) -> bool:
        return self.metrics is not None and any(map(has_weights, self.metrics["summary"].values()))

    def score(self, split: str = "val") -> float | None:
        return sweep_score(self.metrics, split) if self.metrics else None

    def plain_score(self, split: str) -> float | None:
        return self.metrics["summary"][_choosing(self.metrics, split)]["score"] if self.metrics else None


class Sweep:
    """`.jobs/<key>.json` says where a job's run is, so that a restart finds it whatever its number is then."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _job_file(self, key: str) -> Path:
        return self.folder / ".jobs" / f"{key}.json"

    def subfolder(self, key: str, number: int) -> str:
        if self._job_file(key).exists():
            return str(read_stored(self._job_file(key), "job")["folder"])
        is_taken = any((self.folder / str(number) / name).exists() for name in ("run.json", "error.txt"))
        return f"{number}_{key[:6]}" if is_taken else str(number)

    def add_job(self, key: str, run: Path, overrides: Sequence[str]) -> None:
        values = {key_of(text): text.partition("=")[2] for text in overrides}
        job = {"folder": str(run.relative_to(self.folder)), "overrides": values}
        write_stored(self._job_file(key), job, "job")

    def _jobs(self) -> list[dict[str, Any]]:
        """By their numbers."""
        jobs = [read_stored(path, "job") for path in (self.folder / ".jobs").glob("[!.]*.json")]
        return sorted(jobs, key=lambda job: (len(job["folder"]), job["folder"]))

    def overrides_in_order(self) -> list[dict[str, str]]:
        return [job["overrides"] for job in self._jobs()]

    def entries(self) -> list[Entry]:
        """Best validation score first, and else by number."""
        runs = [(self.folder / job["folder"], job["overrides"]) for job in self._jobs()]
        entries = [_read_entry(run, overrides) for run, overrides in runs if run.exists()]
        return sorted(entries, key=lambda entry: (entry.score() is None, -(entry.score() or 0)))

    def write_table(self, entries: Sequence[Entry]) -> Path:
        keys = varied(entries)
        is_weighted = any(entry.is_weighted for entry in entries)
        rows = [_table_row(entry, keys, is_weighted) for entry in entries]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
        columns["error"] = [entry.error for entry in entries]
        write_table(iter([pa.table(columns)]), self.folder / "sweep.csv")
        return self.folder / "sweep.csv"


def _read_entry(run: Path, overrides: dict[str, str]) -> Entry:
    status = read_record(run)["status"] if (run / "run.json").exists() else "not started"
    if status == "finished":
        return Entry(run, overrides, status, None, read_stored(run / "metrics.json"))
    error = job_error(run)
    return Entry(run, overrides, "failed" if error else status, error, None)


def _table_row(entry: Entry, keys: Sequence[str], is_weighted: bool) -> dict[str, Any]:
    row: dict[str, Any] = {"run": entry.folder.name}
    row |= {key: entry.overrides.get(key) for key in keys}
    row["status"] = entry.status
    row |= {f"{split}_score": entry.plain_score(split) for split in SPLITS}
    if is_weighted:
        row |= {f"{split}_{WEIGHTED}score": entry.score(split) for split in SPLITS}
    if entry.metrics:
        row |= {key: entry.metrics["train"][key] for key in ("epochs", "seconds")}
        for split in SPLITS:
            tasks = list(entry.metrics[_choosing(entry.metrics, split)].items())[:SHOWN_TASKS]
            row |= {f"{split}_score/{task}": plain_main_value(each) for task, each in tasks}
            row |= {f"{split}_{WEIGHTED}score/{task}": main_value(each) for task, each in tasks if has_weights(each)}
    return row


def varied(entries: Sequence[Entry]) -> list[str]:
    """The keys whose values differ between the runs."""
    keys = {key: None for entry in entries for key in entry.overrides}
    return [key for key in keys if len({entry.overrides.get(key) for entry in entries}) > 1]
