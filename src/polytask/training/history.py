"""What happened in a stage: a row per epoch in history.csv, and curves for the logger."""

import csv
import time
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from polytask.core.files import atomic
from polytask.objectives import TaskLosses
from polytask.training.loggers import Tracker
from polytask.training.module import StageModule

DETAILED_TASKS = 32  # with more tasks, only the means are logged between epochs


class History(Callback):
    """Nothing is read back from the device between the steps that `trainer.log_every_n_steps` picks."""

    def __init__(self, path: Path, tracker: Tracker) -> None:
        self.path, self.tracker = path, tracker
        self.rows: list[dict[str, float | None]] = []
        self.seconds = 0.0
        self._clock = 0.0

    def on_train_start(self, *_: Any) -> None:
        self._clock = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, __: Any, index: int) -> None:
        module = cast(StageModule, module)
        if (index + 1) % trainer.log_every_n_steps == 0 and module.latest is not None:  # type: ignore[attr-defined]
            detailed = len(module.latest.values) <= DETAILED_TASKS
            figures = _per_task(module, "step/loss", module.latest) if detailed else {}
            self.tracker.log({"step/loss": float(module.latest.values.detach().sum()), **figures}, trainer.global_step)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module = cast(StageModule, module)
        module.end_epoch()
        self.seconds += time.perf_counter() - self._clock
        losses = module.epoch_losses()
        row: dict[str, Any] = {
            "epoch": trainer.current_epoch + 1,
            "step": trainer.global_step,
            "seconds": self.seconds,
        }
        row |= {"train/loss": float(losses.values.sum()), **_per_task(module, "train/loss", losses)}
        row |= _per_task(module, "weight", _weights(module, losses))
        if scores := module.scores:
            monitor, module.scores = module.selection.monitor, None
            row |= {"val/score": scores.summary["score"], f"val/{monitor.name}": monitor.value(scores)}
            for task, figures in scores.tasks.items():
                row |= {f"val/{name}/{task}": value for name, value in figures.items() if name != "rows"}
        self.rows.append(row)
        if trainer.is_global_zero:
            self.tracker.log(row, trainer.global_step)
            self._write()
        self._clock = time.perf_counter()

    def _write(self) -> None:
        with atomic(self.path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list({key: None for row in self.rows for key in row}))
            writer.writeheader()
            writer.writerows(self.rows)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.seconds = state["rows"], state["seconds"]


def _per_task(module: StageModule, prefix: str, losses: TaskLosses) -> dict[str, float]:
    parts = zip(module.network.schema.tasks, losses.values.tolist(), losses.present.tolist(), strict=True)
    return {f"{prefix}/{task.name}": value for task, value, present in parts if present}


def _weights(module: StageModule, losses: TaskLosses) -> TaskLosses:
    """A task's weight, under any weighting, is the slope of the total in that task's loss."""
    with torch.enable_grad():
        values = losses.values.clone().requires_grad_()
        (slopes,) = torch.autograd.grad(module.weighting(TaskLosses(values, losses.present)).sum(), values)
    return TaskLosses(slopes, losses.present)
