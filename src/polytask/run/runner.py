"""One run: prepare the data, let the strategy train, then save the model, load it back and score that."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track
from torch import nn

from polytask.config.settings import Settings
from polytask.core.devices import device_title
from polytask.core.errors import DataWarning, PolytaskError, noted
from polytask.core.files import atomic, write_json
from polytask.core.interrupts import Interrupts
from polytask.data.catalogue import has_own_files
from polytask.data.dataset import Dataset, Split
from polytask.data.storage.fingerprint import difference, is_format1
from polytask.metrics.monitor_checks import check_monitor
from polytask.metrics.sanity import warn_of_poor_predictions
from polytask.metrics.scores import Scores, score, weight_columns
from polytask.predictor import Predictor, load
from polytask.predictor.analysis import permutation_importance, tune_thresholds
from polytask.predictor.columns import check_names, label_columns, prediction_columns
from polytask.predictor.outputs import parameter_count
from polytask.predictor.predictor import METRICS_FORMAT, predictions_for
from polytask.predictor.storage import write_model
from polytask.run.describing import describe_run
from polytask.run.display import say, show_data, show_results
from polytask.run.fitting import Fitted, Fitting, Job
from polytask.run.folder import RunFolder, locked
from polytask.run.team import team_for
from polytask.stage import StageResult
from polytask.strategies import Traits
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.ledger import reopen
from polytask.training.loggers import Tracker


class Run:
    def __init__(
        self,
        settings: Settings,
        path: Path,
        console: Console,
        frames: Mapping[str, Any] | None = None,
        resume: bool = False,
        prepared: Path | None = None,
        describes: bool = True,
        checks_data: bool = False,  # even of a run that has finished
        callbacks: CallbackObjects | None = None,
    ) -> None:
        self.settings, self.path, self.console, self.resume = settings, path, console, resume
        self.folder = RunFolder(path, settings, resume)
        self.frames, self.prepared, self.describes = frames or {}, prepared, describes
        self.checks_data, self.callbacks = checks_data, callbacks
        self.tracker, self.interrupts = Tracker(), Interrupts()
        self.started = not resume  # a resume that is refused leaves the record as it was

    def execute(self) -> Predictor:
        with locked(self.path), self.interrupts.listening():
            if self.folder.record["status"] == "finished" and not self._has_more_epochs():
                self._check_finished_data()
                say(self.console, "This run has finished. A higher trainer.max_epochs would train it on.")
                predictor = load(self.path, "cpu" if self.settings.trainer["accelerator"] == "cpu" else "auto")
            else:
                predictor = self._recorded()
        show_results(self.console, predictor.metrics)
        return predictor

    def _has_more_epochs(self) -> bool:
        limits = (each["max_epochs"] for each in (self.folder.record["settings"]["trainer"], self.settings.trainer))
        before, now = (math.inf if limit == -1 else limit for limit in limits)
        return bool(now > before)

    def _recorded(self) -> Predictor:
        notes: list[str] = []
        try:
            with noted() as notes:
                fitted, data = self._train()
                predictor = self._save_and_score(fitted, data)
                if self.describes:
                    self.folder.update(warnings=notes)
                    describe_run(self.path, fitted.final, data)
        except BaseException as error:
            if self.started:
                self.folder.update(status="failed" if isinstance(error, Exception) else "interrupted", warnings=notes)
            self.tracker.finish("failed")
            raise
        self.folder.update(status="finished", warnings=notes)
        self.tracker.finish("success")
        return predictor

    def _check_finished_data(self) -> None:
        """The model would pass for one of the rows that were given. Files that are gone claim no such thing."""
        if self.checks_data and (self.frames or has_own_files(self.settings.data)):
            with (
                Fitting(self._job(), None, self.interrupts, self.frames) as fitting,
                warnings.catch_warnings(action="ignore", category=DataWarning),
            ):
                self._require_same(fitting.prepare())

    def _require_same(self, data: Dataset) -> None:
        before = self.folder.record["fingerprint"]
        if before and (change := difference(before, data.fingerprint)):
            raise PolytaskError(
                f"Cannot resume {self.path}: the data has changed: {change}. Restore it, or start a new run."
            )

    def _start(self, data: Dataset, settings: Settings) -> None:
        record, found = self.folder.record, data.fingerprint
        self._require_same(data)
        if record["status"] == "finished":
            reopen(self.path / "stages")
        for scratch in self.path.rglob(".*.partial.*"):  # of a run that was killed while it wrote
            scratch.unlink()
        self.started = True
        self.folder.update(status="running", fingerprint=found, settings=settings.model_dump(mode="json"))
        show_data(self.console, data)
        self.tracker.start(record["settings"], self.path, record["id"], lambda line: say(self.console, line))

    def _job(self) -> Job:
        before = self.folder.record["fingerprint"]
        return Job(
            settings=self.settings,
            path=self.path.absolute(),
            resume=self.resume,
            streamed=before and before.get("streamed"),
            format1=is_format1(before),
            prepared=self.prepared,
        )

    def _train(self) -> tuple[Fitted, Dataset]:
        settings = self.settings
        with (
            team_for(settings.trainer) as team,
            Fitting(
                self._job(), team, self.interrupts, self.frames, self.tracker, self.console, self.callbacks
            ) as fitting,
        ):
            data = fitting.prepare()
            check_names(data.schema, settings.tune_thresholds)
            if not self.folder.record["fingerprint"]:  # a run that has begun goes on as it began
                check_monitor(settings.monitor, data, Traits.of(settings.strategy["name"]).needs_task_column)
            self._start(data, settings)
            say(self.console, f"Device: {device_title(fitting.device)}")
            if team:
                say(self.console, f"Training on {team.place.ranks} ranks.")
            return fitting.fit(data), data

    def _save_and_score(self, fitted: Fitted, data: Dataset) -> Predictor:
        settings, validated, final = self.settings, fitted.validated, fitted.final
        if settings.tune_thresholds:
            validated.thresholds = tune_thresholds(validated, data.val)
        write_model(
            self.path / "model", final.schema, final.transform, final.module, validated.thresholds, final.memory
        )
        final = load(self.path / "model", final.device)
        judged = "test" if fitted.test.rows.observed.any() else "val"
        # A refitted model has seen the validation rows, so their figures stay those of the first one.
        scores = {
            "val": self._score(validated if settings.refit else final, data.val, "val", judged == "val"),
            "test": self._score(final, fitted.test, "test", judged == "test"),
        }
        final.metrics = (
            _metrics(scores, fitted.results, final.module)
            | fitted.report
            | ({"thresholds": final.thresholds} if final.thresholds else {})
        )
        if settings.importance:
            final.metrics["importance"] = permutation_importance(
                validated,
                data.val,
                settings.seed,
                lambda columns: track(columns, "importance", console=self.console, transient=True),
            )
        write_json(self.path / "metrics.json", final.metrics)
        self.tracker.keep_model(self.path)
        return final

    def _score(self, predictor: Predictor, split: Split, name: str, warns: bool) -> Scores:
        schema, predictions = predictor.schema, predictions_for(predictor, split.rows.inputs)
        parts = [
            prediction_columns(schema, predictions, predictor.thresholds),
            label_columns(schema, split.values),
        ]
        columns = {"_row": split.ids} | {name: part[name] for part in parts for name in part.column_names}
        columns |= weight_columns(schema, split)
        with atomic(self.path / "predictions" / f"{name}.parquet") as scratch, scratch.open("wb") as file:
            pq.write_table(pa.table(columns), file)
        scores = score(schema, predictions, split, predictor.thresholds)
        self.tracker.log_final(name, scores)
        if warns:
            warn_of_poor_predictions(schema, predictions, split, name)
        return scores


def _metrics(scores: Mapping[str, Scores], stages: Mapping[str, StageResult], module: nn.Module) -> dict[str, Any]:
    seconds = sum(result.seconds for result in stages.values())
    return {
        "format": METRICS_FORMAT,
        **{name: each.tasks for name, each in scores.items()},
        "summary": {name: each.summary for name, each in scores.items()},
        "train": {
            "epochs": sum(result.epochs for result in stages.values()),
            "seconds": round(seconds, 3),
            "rows_per_second": round(sum(result.rows for result in stages.values()) / max(seconds, 1e-9)),
            "parameters": parameter_count(module),
            "best_epochs": {name: result.best_epochs for name, result in stages.items()},
        },
    }
