"""Two binary tasks on a user's own backbone and loaders."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from polytask import MultiTaskModule

TASKS = [{"name": "a", "kind": "binary"}, {"name": "b", "kind": "binary"}]
X = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
LABELS = {"a": X[:, 0] > 0, "b": X[:, 1] > X[:, 0]}


def batches(*label_sets):
    """Eight batches for each set of labels, which take turns."""
    items = [
        (X[rows], {name: values[rows] for name, values in labels.items()})
        for rows in torch.arange(256).split(32)
        for labels in label_sets or [LABELS]
    ]
    return DataLoader(items, batch_size=None)


def module_for(backbone=None, tasks=TASKS, **settings):
    torch.manual_seed(0)
    return MultiTaskModule.from_backbone(backbone or nn.Linear(3, 8), 8, tasks=tasks, **settings)


def trainer_for(epochs, *callbacks, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    saves = any(isinstance(callback, lightning.pytorch.callbacks.Checkpoint) for callback in callbacks)
    return lightning.Trainer(
        max_epochs=epochs, callbacks=list(callbacks), enable_checkpointing=saves, **quiet | arguments
    )
