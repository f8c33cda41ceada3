"""Keeps a sweep's folder: which run belongs to which settings, and the table of their results."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from polytask.config.assignments import key_of
from polytask.config.stored import leaves
from polytask.core.errors import PolytaskError
from polytask.core.presets import CONF
from polytask.metrics.values import WEIGHTED, has_weights, main_value, plain_main_value, with_weights
from polytask.run.folder import job_error, read_record
from polytask.run.resume import MAY_CHANGE
from polytask.store.files import read_stored, write_stored
from polytask.tables.io.writing import write_table

SPLITS = ("val", "test")
SHOWN_TASKS = 20  # with a column each in sweep.csv


def job_key(values: Mapping[str, Any], swept: Sequence[str] = ()) -> str:
    """Names a job by its composed settings, less those that may change on resuming, unless they are swept."""
    flat = {".".join(key): value for key, value in leaves(values)}
    kept = {key: value for key, value in flat.items() if not key.startswith(MAY_CHANGE) or key.startswith(tuple(swept))}
    return _digest(json.dumps(kept, sort_keys=True))


@cache
def _defaults_digest() -> str:
    """Names the defaults, which the keys of jobs depend on."""
    return _digest("".join(path.read_text("utf-8") for path in sorted(CONF.rglob("*.yaml"))))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sweep_score(metrics: Mapping[str, Any], split: str = "val") -> float | None:
    """Returns what a sweep ranks runs by, and a search maximises. It is the score, unless a task has few labels."""
    split = _choosing(metrics, split)
    return metrics.get("selection_score", {}).get(split, with_weights(metrics["summary"][split])["score"])


def _choosing(metrics: Mapping[str, Any], split: str) -> str:
    """Returns the split that ranks a run. With folds, the out-of-fold rows stand for the validation rows."""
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
    """A sweep's folder. `.jobs/<key>.json` says where a job's run is, so that a restart finds it under any number."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _job_file(self, key: str) -> Path:
        return self.folder / ".jobs" / f"{key}.json"

    def subfolder(self, key: str, number: int, has_same_settings: Callable[[Path], bool]) -> str:
        """Returns where the job has run before, or else a free folder.

        A job that ran under other defaults has another key, so it is recognised by the settings in its run.json.
        """
        if self._job_file(key).exists():
            return str(read_stored(self._job_file(key), "job")["folder"])
        for job in self._jobs().values():
            if job["defaults"] != _defaults_digest() and has_same_settings(self.folder / job["folder"]):
                return str(job["folder"])
        is_taken = any((self.folder / str(number) / name).exists() for name in ("run.json", "error.txt"))
        return f"{number}_{key[:6]}" if is_taken else str(number)

    def add_job(self, key: str, run: Path, overrides: Sequence[str]) -> None:
        """Records the job, in place of any earlier record of its folder."""
        folder = str(run.relative_to(self.folder))
        values = {key_of(text): text.partition("=")[2] for text in overrides}
        is_known = self._job_file(key).exists()
        earlier = [] if is_known else [path for path, job in self._jobs().items() if job["folder"] == folder]
        write_stored(
            self._job_file(key), {"folder": folder, "overrides": values, "defaults": _defaults_digest()}, "job"
        )
        for path in earlier:
            path.unlink(missing_ok=True)

    def _jobs(self) -> dict[Path, dict[str, Any]]:
        """Reads the records, in the order of the jobs' numbers."""
        jobs = {}
        for path in (self.folder / ".jobs").glob("[!.]*.json"):
            try:
                jobs[path] = read_stored(path, "job")
            except PolytaskError:
                if path.exists():  # or else a job in another process has just replaced it
                    raise
        return dict(sorted(jobs.items(), key=lambda pair: (len(pair[1]["folder"]), pair[1]["folder"])))

    def overrides_in_order(self) -> list[dict[str, str]]:
        return [job["overrides"] for job in self._jobs().values()]

    def entries(self) -> list[Entry]:
        """Returns the runs, best validation score first, and otherwise by number."""
        runs = [(self.folder / job["folder"], job["overrides"]) for job in self._jobs().values()]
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
            row |= {f"{split}_score/{task}": plain_main_value(metrics) for task, metrics in tasks}
            weighted = [(task, metrics) for task, metrics in tasks if has_weights(metrics)]
            row |= {f"{split}_{WEIGHTED}score/{task}": main_value(metrics) for task, metrics in weighted}
    return row


def varied(entries: Sequence[Entry]) -> list[str]:
    """Returns the keys whose values differ between the runs."""
    keys = {key: None for entry in entries for key in entry.overrides}
    return [key for key in keys if len({entry.overrides.get(key) for entry in entries}) > 1]
