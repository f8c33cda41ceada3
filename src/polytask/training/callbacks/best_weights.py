"""Keeps the weights that validate best, and stops training when they no longer improve."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer

from polytask.metrics.monitor import Rank
from polytask.nn.ownership import owned_by
from polytask.nn.tuned import with_own_names, with_stored_names
from polytask.training.callbacks.base import LeanCallback
from polytask.training.module import TrainingModule

NOTHING_TO_JUDGE = (-torch.inf, -torch.inf)


class BestWeights(LeanCallback):
    """Judges the tasks of each of `task_sets` together. There are several sets only where tasks are independent."""

    def __init__(self, module: TrainingModule, task_sets: list[list[int]], patience: int) -> None:
        self.module = module
        self.task_sets = task_sets
        self.patience = patience
        self.weights = {name: value.to("cpu", copy=True) for name, value in module.network.state_dict().items()}
        self.best: list[Rank | None] = [None] * len(task_sets)
        self.epochs = [0] * len(task_sets)
        self.waited = [0] * len(task_sets)

    @property
    def exhausted(self) -> bool:
        return min(self.waited) >= self.patience

    @property
    def best_epochs(self) -> list[int]:
        """Returns one epoch for all tasks, or one for each task, in order."""
        if len(self.task_sets) == 1:
            return self.epochs
        by_task = {task: self.epochs[index] for index, tasks in enumerate(self.task_sets) for task in tasks}
        return [by_task[task] for task in sorted(by_task)]

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        module, slack, improved = self.module, self.module.monitor.slack, []
        for index, tasks in enumerate(self.task_sets):
            if self.waited[index] >= self.patience:
                continue
            result = module.monitor.rank(module.scores, [module.schema.tasks[task] for task in tasks])
            best = self.best[index]
            self.waited[index] += 1
            order = slice(None, None, -1 if slack else 1)  # the loss goes first if there is slack
            if best is None or result[order] > best[order] or result == NOTHING_TO_JUDGE:
                self.best[index], self.waited[index] = result, 0
                improved.append(index)
            elif slack and result[1] >= (1 + slack) * best[1]:
                improved.append(index)
        self._keep(improved, trainer.current_epoch + 1)
        trainer.should_stop |= self.exhausted

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        """Keeps the latest weights of tasks that were never validated, up to the epochs that the stage gives them."""
        self.module.require_sound()
        epoch = trainer.current_epoch + 1
        fixed_epochs = self.module.stage.epochs
        unjudged = [index for index, best in enumerate(self.best) if best is None]
        if fixed_epochs is not None:
            limits = list(fixed_epochs) * len(unjudged)
            unjudged = [index for index in unjudged if epoch <= limits[index]]
        self._keep(unjudged, epoch)

    def _keep(self, improved: Sequence[int], epoch: int) -> None:
        if not improved:
            return
        network = self.module.averaged_network()
        kept = torch.zeros(len(network.schema.tasks), dtype=torch.bool)
        for index in improved:
            self.epochs[index] = epoch
            kept[self.task_sets[index]] = True
        for name, value in network.state_dict().items():
            if len(self.task_sets) > 1 and name in network.owners:
                value = value.cpu()
                value = torch.where(owned_by(kept, network.owners[name], value), value, self.weights[name])
            self.weights[name].copy_(value)

    def on_save_checkpoint(self, _: Any, __: Any, checkpoint: dict[str, Any]) -> None:
        weights = with_stored_names(self.module.network, self.weights)
        state = {"weights": weights, "ranks": self.best, "epochs": self.epochs, "waited": self.waited}
        checkpoint.setdefault("polytask", {})["selection"] = state

    def on_load_checkpoint(self, _: Any, __: Any, checkpoint: dict[str, Any]) -> None:
        self.restore(checkpoint)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        state = checkpoint["polytask"]["selection"]
        self.weights, self.best = with_own_names(self.module.network, state["weights"]), state["ranks"]
        self.epochs, self.waited = state["epochs"], state["waited"]
