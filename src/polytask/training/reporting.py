"""Names the metrics of a step, an epoch and a validation, and hands them to callbacks and loggers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger

from polytask.metrics.monitor import Monitor
from polytask.metrics.scores import Scores
from polytask.metrics.values import SCORE
from polytask.objectives import TaskLosses
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.training.loggers import LOGGED_TASKS, StageLogger
from polytask.training.step import Objective

DETAILED_TASKS = 32  # with more, cosines are not taken, and tasks are logged one by one only per epoch
RECORDED_TASKS = 100  # with columns of their own in history.csv, which the checkpoint holds too
ON_PROGRESS_BAR = ("train/loss", "val/score")

Metrics = dict[str, Any]  # numbers, or None where a metric is undefined


def report_period(trainer: Trainer) -> float:
    """Returns the steps from one look at the losses to the next. Between them nothing is read back from the device."""
    return int(trainer.log_every_n_steps) or math.inf  # type: ignore[attr-defined]


def loss_metrics(section: str, schema: Schema, objective: Objective, losses: TaskLosses, by_task: bool) -> Metrics:
    """Returns `<section>/loss` and, for each task with labels, `<section>/{loss,weight}/<task>`."""
    metrics = {f"{section}/loss": float(losses.values.sum())}
    if by_task:
        present = losses.present.tolist()
        for name, values in (("loss", losses.values), ("weight", objective.weights(losses))):
            for task, value, has_labels in zip(schema.tasks, values.tolist(), present, strict=True):
                if has_labels:
                    metrics[f"{section}/{name}/{task.name}"] = value
    return metrics


def score_metrics(split: str, scores: Scores, monitor: Monitor) -> Metrics:
    """Returns `<split>/score`, `<split>/<monitor>` and `<split>/<metric>/<task>`."""
    metrics = {f"{split}/{name}": value for name, value in scores.overall.items()}
    if split == "val" or monitor.name not in scores.overall:  # only choosing weighs the tasks
        metrics[f"{split}/{monitor.name}"] = monitor.value(scores)
    for task, own in scores.tasks.items():
        if own["rows"]:
            metrics |= {f"{split}/{name}/{task}": value for name, value in own.items() if name not in ("rows", SCORE)}
    return metrics


def loader_metrics(
    split: str, followed: Scores, apart: Mapping[int, Scores], monitor: Monitor, tasks: Sequence[Task]
) -> tuple[Metrics, dict[int, Metrics]]:
    """Returns all that callbacks get of a validation or test, with `<split>/loss`, and each loader's part of it."""

    def named(scores: Scores, ending: str = "") -> Metrics:
        _, negative_loss = monitor.rank(scores, tasks)
        metrics = score_metrics(split, scores, monitor)
        metrics[f"{split}/loss"] = -negative_loss if math.isfinite(negative_loss) else None
        return {name + ending: value for name, value in defined(metrics).items()}

    by_loader = {index: named(scores, f"/dataloader_idx_{index}") for index, scores in apart.items()}
    of_loaders = {name: value for metrics in by_loader.values() for name, value in metrics.items()}
    return named(followed) | of_loaders, by_loader


def defined(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def of_first_tasks(metrics: Mapping[str, Any], schema: Schema, count: int) -> Metrics:
    """Keeps the metrics that are about all tasks, and those of the first `count`."""
    if len(schema.tasks) <= count:
        return dict(metrics)
    kept = {None, *(task.name for task in schema.tasks[:count])}
    return {name: value for name, value in metrics.items() if _task_of(name) in kept}


def for_loggers(metrics: Mapping[str, Any], schema: Schema) -> dict[str, float]:
    return defined(of_first_tasks(metrics, schema, LOGGED_TASKS))


def _task_of(name: str) -> str | None:
    """Returns the task of `<section>/<metric>/<task>`. A shorter name is about all tasks."""
    parts = name.partition("/dataloader_idx_")[0].split("/", 2)
    return parts[2] if len(parts) == 3 else None


def unserved_loggers(trainer: Trainer) -> list[Logger]:
    """Returns the Trainer's loggers, but for that of a polytask run, which its `History` writes to."""
    return [logger for logger in trainer.loggers if not isinstance(logger, StageLogger)]


def publish(trainer: Trainer, metrics: Metrics, schema: Schema) -> None:
    """Hands metrics of the training to callbacks and loggers."""
    show_to_callbacks(trainer, metrics)
    for logger in unserved_loggers(trainer):
        logger.log_metrics(for_loggers(metrics, schema) | {"epoch": trainer.current_epoch}, trainer.global_step)
        logger.save()


def return_by_loader(trainer: Trainer, metrics: Sequence[Mapping[str, float]]) -> None:
    """Puts each loader's metrics into its own entry of what `validate` and `test` return, print and log.

    Lightning has no public way once the loaders have ended: what is logged then goes into every loader's entry.
    """
    for entry, own in zip(trainer._active_loop._logged_outputs, metrics, strict=False):  # type: ignore[union-attr]
        entry.update({name: torch.tensor(value) for name, value in own.items()})


def show_to_callbacks(trainer: Trainer, metrics: Mapping[str, Any]) -> None:
    """Bypasses `self.log`, since Lightning goes over all that was logged that way at every later step."""
    values = defined(metrics)
    tensors = torch.tensor(list(values.values()), dtype=torch.float64).unbind()
    trainer.callback_metrics.update(zip(values, tensors, strict=True))
    trainer.progress_bar_metrics.update({name: values[name] for name in ON_PROGRESS_BAR if name in values})
