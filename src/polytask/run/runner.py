"""One run: prepare the data, let the strategy train, then save the model, load it back and score that."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track

from polytask.core.errors import DataWarning, PolytaskError
from polytask.core.files import atomic, write_json
from polytask.data.catalogue import open_dataset
from polytask.data.dataset import Dataset, Split
from polytask.data.prepare import prepare
from polytask.metrics.scores import Scores, score
from polytask.predictor import Predictor, load
from polytask.predictor.analysis import permutation_importance, tune_thresholds
from polytask.predictor.outputs import check_names, label_columns, prediction_columns
from polytask.predictor.predictor import METRICS_FORMAT, predictions_for
from polytask.predictor.storage import write_model
from polytask.run.display import say, show_data, show_results
from polytask.run.folder import RunFolder
from polytask.run.refit import Refitter
from polytask.run.settings import Settings
from polytask.stage import StageResult
from polytask.strategies import STRATEGIES
from polytask.training.learner import NeuralLearner
from polytask.training.loggers import Tracker


class Run:
    def __init__(
        self, settings: Settings, path: Path, console: Console, frames: Mapping[str, Any] | None = None
    ) -> None:
        self.settings, self.path, self.console = settings, path, console
        self.spec, self.frames = open_dataset(settings.data, frames or {})
        self.folder = RunFolder(path, settings)
        self.tracker = Tracker()
        self.results: dict[str, StageResult] = {}

    def execute(self) -> Predictor:
        try:
            with _noted(self.folder.record["warnings"]):
                predictor = self._train_and_score()
        except BaseException as error:
            self.folder.update(status="failed" if isinstance(error, Exception) else "interrupted")
            self.tracker.finish("failed")
            raise
        self.folder.update(status="finished")
        self.tracker.finish("success")
        show_results(self.console, predictor.metrics)
        return predictor

    def _train_and_score(self) -> Predictor:
        settings, data = self.settings, prepare(self.spec, self.frames)
        check_names(data.schema, settings.tune_thresholds)
        learner = self._learner(data)
        self.folder.update(fingerprint=data.fingerprint())
        show_data(self.console, data)
        record = self.folder.record
        self.tracker.start(record["settings"], self.path, record["id"], lambda line: say(self.console, line))

        validated = final = STRATEGIES.build(settings.strategy, learner)
        if settings.tune_thresholds:
            validated.thresholds = tune_thresholds(validated, data.val)
        test = data.test
        if settings.refit:
            final, test = self._refit(data)
        write_model(self.path / "model", final.schema, final.transform, final.module, validated.thresholds)
        final = load(self.path / "model")
        # A refitted model has seen the validation rows, so their figures stay those of the first one.
        scores = {
            "val": self._score(validated if settings.refit else final, data.val, "val"),
            "test": self._score(final, test, "test"),
        }
        final.metrics = self._metrics(scores) | ({"thresholds": final.thresholds} if final.thresholds else {})
        if settings.importance:
            final.metrics["importance"] = permutation_importance(
                validated,
                data.val,
                settings.seed,
                lambda columns: track(columns, "importance", console=self.console, transient=True),
            )
        write_json(self.path / "metrics.json", final.metrics)
        return final

    def _learner(self, data: Dataset) -> NeuralLearner:
        return NeuralLearner(
            data,
            self.settings,
            self.path / "stages",
            self.spec.batch_size,
            self.spec.unknown_rate,
            self.tracker,
            self.console,
            self.results,
        )

    def _refit(self, first: Dataset) -> tuple[Predictor, Split]:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
            data = prepare(self.spec, self.frames, train_on_val=True)
        if data.schema.groups != first.schema.groups:
            raise PolytaskError("refit=true would add tasks that only validation rows have. Remove those rows.")
        return STRATEGIES.build(self.settings.strategy, Refitter(self._learner(data), dict(self.results))), data.test

    def _score(self, predictor: Predictor, split: Split, name: str) -> Scores:
        schema, predictions = predictor.schema, predictions_for(predictor, split.rows.inputs)
        parts = [
            prediction_columns(schema, predictions, predictor.thresholds),
            label_columns(schema, split.values),
        ]
        columns = {"_row": split.ids} | {name: part[name] for part in parts for name in part.column_names}
        with atomic(self.path / "predictions" / f"{name}.parquet") as scratch, scratch.open("wb") as file:
            pq.write_table(pa.table(columns), file)
        scores = score(schema, predictions, split, predictor.thresholds)
        figures = {f"{metric}/{task}": value for task, each in scores.tasks.items() for metric, value in each.items()}
        figures["score"] = scores.summary["score"]
        self.tracker.log({f"final/{name}/{key}": value for key, value in figures.items()})
        return scores

    def _metrics(self, scores: Mapping[str, Scores]) -> dict[str, Any]:
        results = self.results.values()
        seconds = sum(result.seconds for result in results)
        return {
            "format": METRICS_FORMAT,
            **{name: each.tasks for name, each in scores.items()},
            "summary": {name: each.summary for name, each in scores.items()},
            "train": {
                "epochs": sum(result.epochs for result in results),
                "seconds": round(seconds, 3),
                "rows_per_second": round(sum(result.rows for result in results) / max(seconds, 1e-9)),
                "best_epochs": {name: result.best_epochs for name, result in self.results.items()},
            },
        }


@contextmanager
def _noted(messages: list[str]) -> Iterator[None]:
    """Keep the warnings about the data for run.json, while they still reach the user as they arise."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def note(message: Any, category: type[Warning], *rest: Any) -> None:
            if category is DataWarning:
                messages.append(str(message))
            show(message, category, *rest)

        warnings.showwarning = note  # type: ignore[assignment]
        yield
