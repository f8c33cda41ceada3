"""Records what happened in a stage: a row per epoch in history.csv, and curves for the logger."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer

from polytask.core.errors import warn
from polytask.core.files import FileInUseError, write_rows
from polytask.training.callbacks.base import LeanCallback, is_due
from polytask.training.loggers import LOGGED_TASKS, Tracker
from polytask.training.module import TrainingModule
from polytask.training.reporting import RECORDED_TASKS, Metrics, for_loggers, of_first_tasks


class History(LeanCallback):
    """Collects the metrics that the module reports."""

    def __init__(self, path: Path, tracker: Tracker) -> None:
        self.path, self.tracker = path, tracker
        self.rows: list[Metrics] = []
        self.seconds = 0.0
        self.step_seconds, self.timed_steps = 0.0, 0  # with loading the batches, and without validation or checkpoints
        self._clock = self._step_clock = 0.0
        self._sampled: defaultdict[str, list[float]] = defaultdict(list)  # this epoch's gate use and cosines
        self._validated: Metrics = {}  # this epoch's latest validation
        self._written_at, self._warned = 0.0, False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        cast(TrainingModule, module).sharing.is_on = True
        self._clock = self._step_clock = time.perf_counter()

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step_clock = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        module, now = cast(TrainingModule, module), time.perf_counter()
        self.step_seconds += now - self._step_clock
        self.timed_steps += 1
        self._step_clock = now
        if module.step_metrics:
            for key, value in module.sharing.metrics.items():
                self._sampled[key].append(value)
            self._log(module, module.step_metrics, module.sharing.step_metrics)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = cast(TrainingModule, module).val_metrics
        self._step_clock = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module = cast(TrainingModule, module)
        self.seconds += time.perf_counter() - self._clock
        row: Metrics = {"epoch": trainer.current_epoch + 1, "step": trainer.global_step, "seconds": self.seconds}
        if trainer.lr_scheduler_configs:
            row["lr"] = float(trainer.optimizers[0].param_groups[0]["lr"])  # of the next step
        row |= of_first_tasks(module.epoch_metrics() | self._validated, module.schema, RECORDED_TASKS)
        sharing = {key: fmean(values) for key, values in self._sampled.items()}
        self._sampled.clear()
        self._validated = {}
        self.rows.append(row | sharing)
        if trainer.is_global_zero:
            self._log(module, row, sharing)
            if is_due(trainer, self._written_at):
                self._write()
        self._clock = time.perf_counter()

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero and self.rows:
            self._write()

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_end(trainer)

    def _write(self) -> None:
        try:
            write_rows(self.path, self.rows)
            self._written_at = time.monotonic()
        except FileInUseError as error:
            if not self._warned:
                warn(f"{error} Training goes on, and tries again after each epoch.")
            self._warned = True

    def _log(self, module: TrainingModule, metrics: Metrics, sharing: Metrics) -> None:
        """Logs the metrics, but no gates or cosines of very many tasks, since those grow faster than the tasks do."""
        logged = for_loggers(metrics, module.schema)
        if len(module.schema.tasks) <= LOGGED_TASKS:
            logged |= sharing
        self.tracker.log(logged, module.global_step)

    def state_dict(self) -> dict[str, Any]:
        times = {"seconds": self.seconds, "step_seconds": (self.step_seconds, self.timed_steps)}
        return {"rows": self.rows, **times, "sampled": dict(self._sampled), "val": self._validated}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
        self.seconds = state["seconds"]
        self.step_seconds, self.timed_steps = state.get("step_seconds", (0.0, 0))
        self._validated = state["val"]
        self._sampled.update(state["sampled"])
