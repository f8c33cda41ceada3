"""Shows the progress of a stage."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from polytask.training.callbacks.base import LeanCallback
from polytask.training.callbacks.best_weights import BestWeights
from polytask.training.callbacks.history import History


class ProgressBar(LeanCallback):
    """Draws a bar on a terminal, and prints a line per epoch elsewhere, such as in a job's log."""

    def __init__(self, stage_name: str, history: History, best: BestWeights, console: Console) -> None:
        self.stage_name = stage_name
        self.history = history
        self.best = best
        self.console = console
        text, status = (TextColumn(f"{{task.{field}}}", markup=False) for field in ("description", "fields[status]"))
        self.bar = Progress(text, BarColumn(24), TimeElapsedColumn(), status, console=console, refresh_per_second=4)
        self.task = self.bar.add_task("", status="")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_epoch_start(trainer, module)  # which Lightning leaves out when it resumes within an epoch

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        title = f"{self.stage_name}: epoch {trainer.current_epoch + 1}"
        self.bar.update(self.task, description=title, total=trainer.num_training_batches + 1, completed=0)
        if self.console.is_terminal and trainer.is_global_zero:
            self.bar.start()

    def on_train_batch_end(self, _: Trainer, __: LightningModule, ___: Any, ____: Any, index: int) -> None:
        if index % 8 == 7:
            self.bar.update(self.task, completed=index + 1)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        row = self.history.rows[-1]
        key = f"val/{self.best.module.monitor.name}"
        status = f"loss {row['train/loss']:.4f}"
        if row.get(key) is not None:
            status += f"  {key} {row[key]:.4f}  best at epoch {max(self.best.epochs)}"
        self.bar.update(self.task, status=status, completed=trainer.num_training_batches + 1)
        if not self.console.is_terminal and trainer.is_global_zero:
            self.console.print(f"{self.bar.tasks[0].description}  {status}", markup=False, soft_wrap=True)

    def on_train_end(self, *_: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
