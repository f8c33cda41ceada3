"""A sweep's folder: which run belongs to which settings, and the table of their results."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from polytask.core.files import read_json, write_json
from polytask.data.io.writing import write_table
from polytask.metrics.figures import WEIGHTED, has_weights, headline, plain_headline, with_weights
from polytask.predictor.predictor import METRICS_FORMAT
from polytask.run.folder import read_record
from polytask.run.resume import FREE, leaves

FORMAT = 1
SPLITS = ("val", "test")
SHOWN_TASKS = 20  # with a column each in sweep.csv
# Settings that format 1 lacked. At their defaults they are no part of a job's name, so older sweeps find their jobs.
LATER_DEFAULTS: list[tuple[str, Any]] = [
    ("data.missing", None),
    ("scheduler.name", "none"),
    ("scheduler.warmup", 0),
    ("callbacks", {}),
]


def job_key(values: Mapping[str, Any], swept: Sequence[str] = ()) -> str:
    """Names a job by its composed settings, less those that may change on resuming, unless they are swept."""
    flat = {".".join(key): value for key, value in leaves(values)}
    flat = {key: value for key, value in flat.items() if (key, value) not in LATER_DEFAULTS}
    kept = {key: value for key, value in flat.items() if not key.startswith(FREE) or key.startswith(tuple(swept))}
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:16]


def sweep_score(metrics: Mapping[str, Any], split: str = "val") -> float | None:
    """What a sweep ranks its runs by, and a search maximises: the score, weighted if any task has weights."""
    return with_weights(metrics["summary"][split])["score"]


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
        return self.metrics["summary"][split]["score"] if self.metrics else None


class Sweep:
    """`.jobs/<key>.json` says where a job's run is, so that a restart finds it whatever its number is then."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _note(self, key: str) -> Path:
        return self.folder / ".jobs" / f"{key}.json"

    def subfolder(self, key: str, number: int) -> str:
        if self._note(key).exists():
            return str(read_json(self._note(key), FORMAT)["folder"])
        taken = any((self.folder / str(number) / name).exists() for name in ("run.json", "error.txt"))
        return f"{number}_{key[:6]}" if taken and not self._note(key).exists() else str(number)

    def enter(self, key: str, run: Path, overrides: Sequence[str]) -> None:
        words = {word.lstrip("+").partition("=")[0]: word.partition("=")[2] for word in overrides}
        write_json(self._note(key), {"format": FORMAT, "folder": str(run.relative_to(self.folder)), "overrides": words})

    def entries(self) -> list[Entry]:
        """Best validation score first."""
        found = []
        for path in (self.folder / ".jobs").glob("[!.]*.json"):
            note = read_json(path, FORMAT)
            if not (run := self.folder / note["folder"]).exists():
                continue
            status = read_record(run)["status"] if (run / "run.json").exists() else "not started"
            done, failed = status == "finished", run / "error.txt"
            error = failed.read_text("utf-8").partition("\n")[0] if failed.exists() and not done else None
            metrics = read_json(run / "metrics.json", METRICS_FORMAT) if done else None
            found.append(Entry(run, note["overrides"], "failed" if error else status, error, metrics))
        found.sort(key=lambda entry: (len(entry.folder.name), entry.folder.name))
        return sorted(found, key=lambda entry: (entry.score() is None, -(entry.score() or 0)))

    def write_table(self, entries: Sequence[Entry]) -> Path:
        keys, rows, weighted = varied(entries), [], any(entry.is_weighted for entry in entries)
        for entry in entries:
            row: dict[str, Any] = {"run": entry.folder.name, **{key: entry.overrides.get(key) for key in keys}}
            row |= {"status": entry.status, **{f"{split}_score": entry.plain_score(split) for split in SPLITS}}
            if weighted:
                row |= {f"{split}_{WEIGHTED}score": entry.score(split) for split in SPLITS}
            if entry.metrics:
                row |= {key: entry.metrics["train"][key] for key in ("epochs", "seconds")}
                for split in SPLITS:
                    tasks = list(entry.metrics[split].items())[:SHOWN_TASKS]
                    row |= {f"{split}_score/{task}": plain_headline(each) for task, each in tasks}
                    row |= {
                        f"{split}_{WEIGHTED}score/{task}": headline(each) for task, each in tasks if has_weights(each)
                    }
            rows.append(row | {"error": entry.error})
        names = sorted({name: None for row in rows for name in row}, key="error".__eq__)
        write_table(
            iter([pa.table({n: [row.get(n) for row in rows] for n in names})]), path := self.folder / "sweep.csv"
        )
        return path


def varied(entries: Sequence[Entry]) -> list[str]:
    keys = {key: None for entry in entries for key in entry.overrides}
    return [key for key in keys if len({entry.overrides.get(key) for entry in entries}) > 1]
