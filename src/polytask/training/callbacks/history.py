"""What happened in a stage: a row per epoch in history.csv, and curves for the logger."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from polytask.core.errors import warn
from polytask.core.files import FileInUseError, write_rows
from polytask.objectives import TaskLosses
from polytask.training.loggers import LOGGED_TASKS, Tracker
from polytask.training.module import DETAILED_TASKS, StageModule


class History(Callback):
    """Nothing is read back from the device between the steps that `trainer.log_every_n_steps` picks."""

    def __init__(self, path: Path, tracker: Tracker) -> None:
        self.path, self.tracker = path, tracker
        self.rows: list[dict[str, Any]] = []
        self.seconds = 0.0
        self._clock = 0.0
        self._sampled: defaultdict[str, list[float]] = defaultdict(list)  # this epoch's gate use and cosines
        self._validated: dict[str, float | None] = {}  # this epoch's latest figures
        self._warned = False

    def on_train_start(self, *_: Any) -> None:
        self._clock = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, __: Any, index: int) -> None:
        module = cast(StageModule, module)
        if module.reports(index):
            tasks, losses = module.network.schema.tasks, module.latest.losses
            sampled = {f"cosine/{tasks[a].name}/{tasks[b].name}": c for (a, b), c in module.latest.cosines.items()}
            sampled |= _gate_use(module)
            for key, value in sampled.items():
                self._sampled[key].append(value)
            per_task = _per_task(module, "step/", losses) if len(tasks) <= DETAILED_TASKS else {}
            figures = {"step/loss": float(losses.values.sum()), **per_task}
            self._log(module, figures, {f"step/{key}": value for key, value in sampled.items()})

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        scores, monitor = cast(StageModule, module).scores, cast(StageModule, module).selection.monitor
        self._validated = {f"val/{name}": value for name, value in scores.overall.items()}
        self._validated[f"val/{monitor.name}"] = monitor.value(scores)
        for task, figures in scores.tasks.items():
            if figures["rows"]:
                self._validated |= {f"val/{name}/{task}": value for name, value in figures.items() if name != "rows"}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module = cast(StageModule, module)
        losses = module.epoch_losses()
        self.seconds += time.perf_counter() - self._clock
        row: dict[str, Any] = {"epoch": trainer.current_epoch + 1, "step": trainer.global_step, "seconds": self.seconds}
        row |= {"train/loss": float(losses.values.sum()), **_per_task(module, "train/", losses)}
        module.end_epoch()
        row |= self._validated
        sampled = {key: fmean(values) for key, values in self._sampled.items()}
        self._sampled.clear()
        self._validated = {}
        self.rows.append(row | sampled)
        if trainer.is_global_zero:
            self._log(module, row, sampled)
            self._write()
        self._clock = time.perf_counter()

    def _write(self) -> None:
        try:
            write_rows(self.path, self.rows)
        except FileInUseError as error:
            if not self._warned:
                warn(f"{error} Training goes on, and tries again after each epoch.")
            self._warned = True

    def _log(self, module: StageModule, figures: dict[str, Any], sampled: dict[str, float]) -> None:
        """Of very many tasks the logger gets the first ones, and no gates or cosines, which grow faster still."""
        names = [task.name for task in module.network.schema.tasks]
        if len(names) <= LOGGED_TASKS:
            self.tracker.log(figures | sampled, module.global_step)
            return
        logged = {None, *names[:LOGGED_TASKS]}
        self.tracker.log({key: value for key, value in figures.items() if _task_of(key) in logged}, module.global_step)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "seconds": self.seconds, "sampled": dict(self._sampled), "val": self._validated}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.seconds, self._validated = state["rows"], state["seconds"], state["val"]
        self._sampled.update(state["sampled"])


def _task_of(key: str) -> str | None:
    """Of `<section>/<figure>/<task>`. A shorter key is about all tasks."""
    parts = key.split("/", 2)
    return parts[2] if len(parts) == 3 else None


def _per_task(module: StageModule, prefix: str, losses: TaskLosses) -> dict[str, float]:
    tasks, present = module.network.schema.tasks, losses.present.tolist()
    return {
        f"{prefix}{figure}/{task.name}": value
        for figure, values in (("loss", losses.values), ("weight", module.objective.weights(losses)))
        for task, value, seen in zip(tasks, values.tolist(), present, strict=True)
        if seen
    }


def _gate_use(module: StageModule) -> dict[str, float]:
    """`gate/<layer>/<task, or the gate's number>/<expert>`. A layer of very many gates gives their mean."""
    tasks = module.network.schema.tasks
    figures: dict[str, float] = {}
    for layer, (owned, use) in module.network.gate_use().items():
        names = [task.name for task in tasks] if owned and len(use) == len(tasks) else list(map(str, range(len(use))))
        if len(use) > DETAILED_TASKS:
            names, use = ["mean"], use.mean(0, keepdim=True)
        for name, weights in zip(names, use.tolist(), strict=True):
            figures |= {f"gate/{layer}/{name}/{expert}": weight for expert, weight in enumerate(weights)}
    return figures
